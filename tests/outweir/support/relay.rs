use std::net::SocketAddr;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Open,
    Stalled,
    Cut,
}

/// A loopback relay that a test can break.
pub struct Relay {
    pub address: SocketAddr,
    /// With the number of cuts, so that one that is mended at once still closes connections.
    line: watch::Sender<(Line, u32)>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(target: impl ToString) -> Self {
        let target: SocketAddr = target.to_string().parse().unwrap();
        assert!(target.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (line, state) = watch::channel((Line::Open, 0));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target, state.clone()));
            }
        });
        Self { address, line, _task: task }
    }

    /// Closes all connections, and new ones as they come.
    pub fn cut(&self) {
        self.line.send_modify(|(line, cuts)| (*line, *cuts) = (Line::Cut, *cuts + 1));
    }

    /// Passes nothing on, not even a close, until it is mended.
    pub fn stall(&self) {
        self.line.send_modify(|(line, _)| *line = Line::Stalled);
    }

    pub fn mend(&self) {
        self.line.send_modify(|(line, _)| *line = Line::Open);
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr, mut state: watch::Receiver<(Line, u32)>) {
    let cuts = state.borrow().1;
    let mut copy = Box::pin(async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        copy_bidirectional(&mut client, &mut server).await
    });
    loop {
        let (line, cuts_now) = *state.borrow_and_update();
        if line == Line::Cut || cuts_now != cuts {
            return;
        }
        tokio::select! {
            biased;
            changed = state.changed() => if changed.is_err() { return },
            _ = &mut copy, if line == Line::Open => return,
        }
    }
}

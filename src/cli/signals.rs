use std::{convert::Infallible, io};

/// SIGTERM and Ctrl-C, caught from before the start so that none is missed.
pub struct StopSignals {
    #[cfg(unix)]
    signals: [tokio::signal::unix::Signal; 2],
}

impl StopSignals {
    #[cfg(unix)]
    pub fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { signals: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?] })
    }

    #[cfg(unix)]
    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    #[cfg(not(unix))]
    pub fn listen() -> io::Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    pub async fn next(&mut self) {
        let _ = tokio::signal::ctrl_c().await;
    }
}

/// SIGHUP, which asks for a rotated log to be reopened.
pub struct Hangups {
    #[cfg(unix)]
    signal: Option<tokio::signal::unix::Signal>,
}

impl Hangups {
    /// Unless it `is_wanted`, the signal still ends the process, as when its terminal closes.
    #[cfg(unix)]
    pub fn listen(is_wanted: bool) -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { signal: is_wanted.then(|| signal(SignalKind::hangup())).transpose()? })
    }

    #[cfg(unix)]
    pub async fn each(&mut self, handle: impl Fn()) -> Infallible {
        if let Some(signal) = &mut self.signal {
            while signal.recv().await.is_some() {
                handle();
            }
        }
        std::future::pending().await
    }

    #[cfg(not(unix))]
    pub fn listen(_: bool) -> io::Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    pub async fn each(&mut self, _: impl Fn()) -> Infallible {
        std::future::pending().await
    }
}

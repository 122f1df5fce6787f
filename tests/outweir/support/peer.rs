use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::*;

pub trait Io: AsyncRead + AsyncWrite + Unpin + std::marker::Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + std::marker::Send> Io for T {}

/// Either end of a socket, speaking HTTP by hand so that a test controls every byte.
pub struct Peer(pub BufReader<Box<dyn Io>>);

/// A request or a reply, as it was on the wire.
#[derive(Clone, Debug)]
pub struct Message {
    pub line: String,
    pub headers: Vec<(String, String)>,
    /// The headers' names in the case in which they came.
    pub spellings: Vec<String>,
    pub body: Vec<u8>,
    pub at: Instant,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A request's target, or a reply's status.
    pub fn second_word(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }
}

impl Peer {
    pub fn new(stream: impl Io + 'static) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    pub async fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::new(stream)
    }

    /// False if the other end has gone.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0.write_all(bytes.as_ref()).await.is_ok() && self.0.flush().await.is_ok()
    }

    pub async fn reply(&mut self, status: u16, headers: &str, body: &str) {
        self.write(format!(
            "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await;
    }

    pub async fn start_stream(&mut self) {
        self.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").await;
    }

    /// An empty chunk ends the body.
    pub async fn write_chunk(&mut self, text: &str) -> bool {
        self.write(format!("{:x}\r\n{text}\r\n", text.len())).await
    }

    pub async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        let read = tokio::time::timeout(TEST_TIMEOUT, self.0.read_line(&mut line)).await;
        read.expect("the peer fell silent").ok()?;
        line.strip_suffix("\r\n").map(Into::into)
    }

    pub async fn head(&mut self) -> Option<Message> {
        // An idle socket may wait any time for its next request.
        self.0.fill_buf().await.ok()?;
        let line = self.line().await?;
        let mut message = Message {
            line,
            headers: Vec::new(),
            spellings: Vec::new(),
            body: Vec::new(),
            at: Instant::now(),
        };
        while let Some((name, value)) = self.line().await?.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().into()));
            message.spellings.push(name.into());
        }
        Some(message)
    }

    pub async fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.line().await?, 16).unwrap();
        let chunk = self.bytes(size).await?;
        self.line().await.map(|_| chunk)
    }

    pub async fn bytes(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).await.ok().map(|_| bytes)
    }

    /// `None` if the socket closes first.
    pub async fn message(&mut self) -> Option<Message> {
        let mut message = self.head().await?;
        if message.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = &self.chunk().await?[..] {
                message.body.extend(chunk);
            }
        } else {
            message.body = self
                .bytes(message.header("content-length").map_or(0, |n| n.parse().unwrap()))
                .await?;
        }
        Some(message)
    }

    /// The next message, which must come.
    pub async fn response(&mut self) -> Message {
        let reply =
            tokio::time::timeout(TEST_TIMEOUT, self.message()).await.expect("no reply came");
        reply.expect("closed without a reply")
    }

    pub async fn status(&mut self) -> u16 {
        self.response().await.second_word().parse().unwrap()
    }

    pub async fn until_closed(&mut self) {
        let mut sink = tokio::io::sink();
        let _ = tokio::time::timeout(TEST_TIMEOUT, tokio::io::copy(&mut self.0, &mut sink))
            .await
            .expect("never closed");
    }
}

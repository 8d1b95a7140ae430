//! Accepts connections, bounded in number and in how long they may stay silent.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, Sleep, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

const MAX_CONNECTIONS: usize = 16_384;
const FIRST_BYTES_WITHIN: Duration = Duration::from_secs(10);
/// A healthy gRPC client answers the pings that the server sends well within this.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Listener {
    tcp: TcpListener,
    tls: Option<TlsAcceptor>,
    room: Arc<Semaphore>,
    greetings: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl Listener {
    pub fn new(tcp: TcpListener, tls: Option<TlsAcceptor>) -> Self {
        Self {
            tcp,
            tls,
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            greetings: JoinSet::new(),
        }
    }

    pub async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            let accepted = tokio::select! {
                Some(greeted) = self.greetings.join_next() => match greeted {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
                accepted = self.tcp.accept() => accepted,
            };
            match (accepted, self.room.clone().try_acquire_owned()) {
                (Ok((socket, peer)), Ok(permit)) => {
                    let greeting =
                        timeout(FIRST_BYTES_WITHIN, greet(socket, self.tls.clone(), permit));
                    self.greetings.spawn(async move {
                        let greeted = greeting.await.unwrap_or_else(|late| Err(late.into()));
                        if let Err(error) = &greeted {
                            tracing::debug!(%peer, %error, "dropped a connection");
                        }
                        Some((greeted.ok()?, peer))
                    });
                }
                (Ok(_), Err(_)) => tracing::debug!("dropped a connection past the limit"),
                (Err(error), _) => {
                    // Most likely out of file descriptors, which trying again at once cannot mend.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }
}

async fn greet(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    permit: OwnedSemaphorePermit,
) -> io::Result<Connection> {
    socket.set_nodelay(true)?;
    socket.peek(&mut [0]).await?;
    let io = match tls {
        Some(tls) => Either::Left(Box::new(tls.accept(socket).await?)),
        None => Either::Right(socket),
    };
    Ok(Connection {
        io,
        heard: Instant::now(),
        alarm: Box::pin(sleep(SILENCE)),
        _permit: permit,
    })
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.next().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

pub struct Connection {
    io: Either<Box<TlsStream<TcpStream>>, TcpStream>,
    heard: Instant,
    alarm: Pin<Box<Sleep>>,
    _permit: OwnedSemaphorePermit,
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let read @ Poll::Ready(_) = Pin::new(&mut self.io).poll_read(cx, buf) {
            self.heard = Instant::now();
            return read;
        }
        loop {
            ready!(self.alarm.as_mut().poll(cx));
            let deadline = self.heard + SILENCE;
            if deadline <= Instant::now() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.alarm.as_mut().reset(deadline);
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

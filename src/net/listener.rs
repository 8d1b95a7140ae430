//! Accepts connections, bounded in number and in how long they may stay silent.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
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
    tls: Option<watch::Receiver<TlsAcceptor>>,
    room: Arc<Semaphore>,
    greetings: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl Listener {
    pub fn new(tcp: TcpListener, tls: Option<watch::Receiver<TlsAcceptor>>) -> Self {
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
                    let tls = self.tls.as_ref().map(|tls| tls.borrow().clone());
                    let greeting = timeout(FIRST_BYTES_WITHIN, greet(socket, peer, tls, permit));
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
    peer: SocketAddr,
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
        line: Line::new(peer),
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

/// Lets whoever serves a call close the connection that it came on.
#[derive(Clone)]
pub struct Line {
    peer: SocketAddr,
    switch: Arc<Switch>,
}

#[derive(Default)]
struct Switch {
    is_cut: AtomicBool,
    connection: AtomicWaker,
}

impl Line {
    pub fn new(peer: SocketAddr) -> Self {
        let switch = Arc::default();
        Self { peer, switch }
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn cut(&self) {
        self.switch.is_cut.store(true, Ordering::Release);
        self.switch.connection.wake();
    }

    pub fn is_cut(&self) -> bool {
        self.switch.is_cut.load(Ordering::Acquire)
    }

    /// Fails once the line is cut, which also wakes the task.
    fn check(&self, cx: &Context<'_>) -> io::Result<()> {
        self.switch.connection.register(cx.waker());
        match self.is_cut() {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }
}

pub struct Connection {
    line: Line,
    io: Either<Box<TlsStream<TcpStream>>, TcpStream>,
    heard: Instant,
    alarm: Pin<Box<Sleep>>,
    _permit: OwnedSemaphorePermit,
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Line;

    fn connect_info(&self) -> Line {
        self.line.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.line.check(cx)?;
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
        self.line.check(cx)?;
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.line.check(cx)?;
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.line.check(cx)?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

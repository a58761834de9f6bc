//! HTTP/1.1 listeners, for the HTTP port and the admin port, and the runtime that they share.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use dp_uring::server::Access;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio_rustls::TlsAcceptor;

/// How long accepting rests after an error, which is mostly a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;

pub(crate) struct Port {
    pub(crate) name: &'static str,
    pub(crate) address: SocketAddr,
    pub(crate) access: Access,
    pub(crate) tls: Option<TlsAcceptor>,
    /// Any more wait in the kernel's backlog. Never more than [`descriptor_share`] are open.
    pub(crate) connections: usize,
    /// The time allowed for a handshake, and for the head of the next request.
    pub(crate) patience: Duration,
}

pub(crate) struct Web {
    threads: usize,
    runtime: Option<Runtime>,
    stopping: watch::Sender<bool>,
    /// Each listener and connection holds a sender, so the channel closes when all have ended.
    alive: Option<mpsc::Sender<Infallible>>,
    ended: Mutex<mpsc::Receiver<Infallible>>,
}

/// What a port's connections have in common.
struct Site {
    port: Port,
    routes: TowerToHyperService<Router>,
    stopping: watch::Receiver<bool>,
    _alive: Option<mpsc::Sender<Infallible>>,
}

/// How many descriptors one port may take, so that it cannot starve the log or another port.
pub(crate) fn descriptor_share() -> usize {
    getrlimit(Resource::Nofile).current.map_or(1 << 20, |limit| (limit / 8).clamp(1, 1 << 20))
        as usize
}

impl Web {
    pub(crate) fn new(threads: usize) -> Self {
        let (alive, ended) = mpsc::channel();
        let stopping = watch::Sender::new(false);
        Self { threads, runtime: None, stopping, alive: Some(alive), ended: ended.into() }
    }

    /// Starts it on first use.
    pub(crate) fn runtime(&mut self) -> io::Result<Handle> {
        let runtime = match self.runtime.take() {
            Some(runtime) => runtime,
            None => runtime::Builder::new_multi_thread()
                .worker_threads(self.threads)
                .thread_name("dp-web")
                .enable_all()
                .build()?,
        };
        Ok(self.runtime.insert(runtime).handle().clone())
    }

    /// Turns true when the drain begins.
    pub(crate) fn stopping(&self) -> watch::Receiver<bool> {
        self.stopping.subscribe()
    }

    pub(crate) fn serve(&mut self, port: Port, routes: Router) -> io::Result<SocketAddr> {
        let runtime = self.runtime()?;
        let _inside = runtime.enter();
        let listener = bind(port.address).map_err(|error| {
            let Port { name, address, .. } = port;
            let advice = format!("give --{name} another address");
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}; {advice}"))
        })?;
        let address = listener.local_addr()?;
        let (routes, stopping) = (TowerToHyperService::new(routes), self.stopping());
        let site = Arc::new(Site { port, routes, stopping, _alive: self.alive.clone() });
        runtime.spawn(async move {
            tokio::select! {
                () = site.clone().accept(listener) => {}
                () = site.stopped() => {}
            }
        });
        Ok(address)
    }

    /// Stops listening, and closes each connection once its request is answered.
    pub(crate) fn begin_drain(&mut self) {
        self.stopping.send_replace(true);
        self.alive = None;
    }

    pub(crate) fn wait_drained(&self, by: Instant) {
        // Either way the wait is over: nothing is ever sent.
        let _ = self.ended.lock().recv_timeout(by.saturating_duration_since(Instant::now()));
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        // A plain drop would wait, which panics in a program's own runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Site {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(self.port.connections.min(descriptor_share())));
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) if self.port.access.permits(peer.ip()) => {
                    let site = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = site.greet(stream, peer).await {
                            tracing::debug!("{} connection from {peer}: {error}", site.port.name);
                        }
                        drop(place);
                    });
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::debug!("cannot accept on the {} port: {error}", self.port.name);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn greet(&self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let Some(tls) = &self.port.tls else { return self.answer(stream, peer).await };
        let stream = tokio::select! {
            shaken = tokio::time::timeout(self.port.patience, tls.accept(stream)) => shaken??,
            () = self.stopped() => return Ok(()),
        };
        self.answer(stream, peer).await
    }

    async fn answer<S>(&self, stream: S, peer: SocketAddr) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            self.routes.call(request)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.port.patience);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
        tokio::select! {
            result = &mut connection => return result.map_err(io::Error::other),
            () = self.stopped() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.map_err(io::Error::other)
    }

    async fn stopped(&self) {
        // An error means that the collector is gone, which is a stop too.
        let _ = self.stopping.clone().wait_for(|&stopping| stopping).await;
    }
}

/// Keeps what touches the disk off the runtime's threads.
pub(crate) async fn blocking<T: IntoResponse + Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Response {
    match tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(response) => response.into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

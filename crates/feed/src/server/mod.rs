//! The service on a socket: HTTP/1, HTTP/2 and gRPC on one port, behind one guard.

mod bodies;
mod dashboard;
mod front;
mod grpc;
mod guard;
mod http;
mod openapi;
mod operation;
mod problem;
mod traffic;

use std::convert::Infallible;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use front::Front;
pub use guard::Keys;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tonic_health::server::HealthReporter;
use traffic::{SAMPLE_EVERY, Traffic};

use crate::{Error, Result, Service, Settings};

const MAX_CONNECTIONS: usize = 10_000;
/// Longer than load balancers keep an idle connection, so that it is they who close it.
const IDLE: Duration = Duration::from_secs(75);
/// How long requests in progress get to finish at a stop.
const DRAIN: Duration = Duration::from_secs(5);
const CHORES_EVERY: Duration = Duration::from_millis(200);

/// What the routes work with.
struct Shared {
    service: Arc<Service>,
    traffic: Traffic,
}

/// A socket that may be served on.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    keys: Keys,
}

impl Server {
    /// Checks the settings and takes the port. It must be called on a Tokio runtime.
    pub fn bind(settings: &Settings, keys: Keys) -> Result<Server> {
        settings.check().map_err(Error::Settings)?;
        let listen = &settings.listen;
        let address = listen.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        let address = address.ok_or(Error::Settings(format!("`{listen}` is not an address such as 127.0.0.1:8080")))?;
        keys.check_address(address)?;
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(4096)?;
            Ok(Server { address: listener.local_addr()?, listener, keys })
        };
        bind().map_err(|e: std::io::Error| Error::Failed(format!("cannot listen on {address}: {e}")))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes, and then lets the requests in progress finish.
    pub async fn run(self, service: Service, stop: impl Future<Output = ()>) -> Result<()> {
        let service = Arc::new(service);
        let shared = Arc::new(Shared { traffic: Traffic::new(&service), service: Arc::clone(&service) });
        let (grpc, health) = grpc::router(Arc::clone(&service))?;
        let front = Arc::new(Front::new(Arc::clone(&shared), self.keys, grpc));
        let (stopping, _) = watch::channel(());
        service.log.info("listening", json!({"url": format!("http://{}", self.address)}));

        let accept = async {
            loop {
                match self.listener.accept().await {
                    Ok((stream, _)) if stopping.receiver_count() < MAX_CONNECTIONS => {
                        tokio::spawn(converse(stream, Arc::clone(&front), stopping.subscribe()));
                    }
                    Ok(_) => {}
                    Err(error) => {
                        // Most likely no file descriptor is left, until some connection ends.
                        service.log.error("accept_failed", json!({"error": error.to_string()}));
                        tokio::time::sleep(CHORES_EVERY).await;
                    }
                }
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept => {}
            () = chores(&shared, &health) => {}
        }
        drop(self.listener);
        service.log.info("stopping", json!({}));
        grpc::report_health(&health, false).await;
        stopping.send_replace(());
        let drained = tokio::time::timeout(DRAIN, stopping.closed()).await.is_ok();
        let saved = service.experiments.flush(&service.shelf).await.is_ok();
        service.log.info("stopped", json!({"drained": drained, "counts_saved": saved}));
        Ok(())
    }
}

async fn chores(shared: &Shared, health: &HealthReporter) {
    let Shared { service, traffic } = shared;
    let sample = async {
        loop {
            tokio::time::sleep(SAMPLE_EVERY).await;
            traffic.sample();
        }
    };
    let report = async {
        let mut was_up = None;
        loop {
            let is_up = service.watcher.is_up();
            if was_up.replace(is_up) != Some(is_up) {
                grpc::report_health(health, is_up).await;
            }
            if is_up && let Err(error) = service.experiments.flush(&service.shelf).await {
                service.log.error("counts_lost", json!({"error": error.to_string()}));
            }
            tokio::time::sleep(CHORES_EVERY).await;
        }
    };
    tokio::join!(sample, report);
}

async fn converse(stream: TcpStream, front: Arc<Front>, mut stopping: watch::Receiver<()>) {
    // An error of one connection concerns only its caller.
    let _ = stream.set_nodelay(true);
    tokio::select! {
        // The protocol is not known, and so none of its time limits runs, until the caller says something.
        spoken = tokio::time::timeout(IDLE, stream.readable()) => if spoken.is_err() { return },
        _ = stopping.changed() => return,
    }
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
    let answer = hyper::service::service_fn(|request| {
        let front = Arc::clone(&front);
        async move { Ok::<_, Infallible>(front.answer(request).await) }
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), answer));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

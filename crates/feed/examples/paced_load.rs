//! The load of `benches/serving.py` where wrk cannot make it: random users at a fixed rate, over HTTP or gRPC.
//!
//! Arguments: the address, `http` or `grpc`, `recommend` or `feed`, a file of users, requests a second, and seconds.
//! At most 64 requests are in progress, and the wait for a place counts as latency. A rate of 0 keeps all places full.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use prost::Message;
use recoflow_feed::api::{ListRequest, PageRequest};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PLACES: usize = 64;
static FREE: Semaphore = Semaphore::const_new(PLACES);

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn request(address: &str, is_grpc: bool, is_feed: bool, user: &str) -> Result<Request<Body>, Failure> {
    let (method, message) = match (is_grpc, is_feed) {
        (false, false) => {
            return Ok(Request::get(format!("http://{address}/v1/users/{user}/recommendations")).body(Body::empty())?);
        }
        (false, true) => return Ok(Request::post(format!("http://{address}/v1/users/{user}/feed")).body("{}".into())?),
        (true, false) => ("Recommend", ListRequest { user: Some(user.into()), ..Default::default() }.encode_to_vec()),
        (true, true) => ("Feed", PageRequest { user: user.into(), ..Default::default() }.encode_to_vec()),
    };
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = Request::post(format!("http://{address}/recoflow.v1.Recoflow/{method}"));
    Ok(request.header("content-type", "application/grpc").header("te", "trailers").body(frame.into())?)
}

/// The milliseconds that it took, if it gave a list.
async fn time(client: Client<HttpConnector, Body>, request: Request<Body>, began: Instant) -> Option<f64> {
    let _place = FREE.acquire().await.ok()?;
    let (head, body) = client.request(request).await.ok()?.into_parts();
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.ok()?;
    (head.status.is_success() && body.len() > 20).then(|| began.elapsed().as_secs_f64() * 1000.0)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let arguments = <[String; 6]>::try_from(Vec::from_iter(std::env::args().skip(1)));
    let [address, protocol, call, users, rate, seconds] = arguments.or(Err("give six arguments"))?;
    let (users, rate, seconds) = (std::fs::read_to_string(users)?, rate.parse::<f64>()?, seconds.parse::<f64>()?);
    let (users, mut connector) = (Vec::from_iter(users.lines()), HttpConnector::new());
    connector.set_nodelay(true);
    let client = Client::builder(hyper_util::rt::TokioExecutor::new()).http2_only(protocol == "grpc").build(connector);

    let (began, mut running, mut times) = (Instant::now(), JoinSet::new(), Vec::new());
    while began.elapsed().as_secs_f64() < seconds {
        let due = if rate > 0.0 { (began.elapsed().as_secs_f64() * rate) as usize } else { times.len() + PLACES };
        while times.len() + running.len() < due {
            let user = users[fastrand::usize(..users.len())];
            running.spawn(time(
                client.clone(),
                request(&address, protocol == "grpc", call == "feed", user)?,
                Instant::now(),
            ));
        }
        if rate > 0.0 {
            tokio::time::sleep(Duration::from_micros(1)).await;
        } else {
            times.extend(running.join_next().await.transpose()?);
        }
        times.extend(std::iter::from_fn(|| running.try_join_next()).map(|time| time.ok().flatten()));
    }
    times.extend(running.join_all().await);
    let mut good = Vec::from_iter(times.iter().flatten().copied());
    good.sort_by(f64::total_cmp);
    let quantile = |share: f64| good.get((good.len() as f64 * share) as usize);
    let (rate, failed) = (good.len() as f64 / began.elapsed().as_secs_f64(), times.len() - good.len());
    println!("{}", serde_json::json!({"rate": rate, "failed": failed, "p50": quantile(0.5), "p99": quantile(0.99)}));
    Ok(())
}

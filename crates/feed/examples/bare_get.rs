//! The peer of `benches/serving.py`: an axum handler that does one Redis GET, and nothing else.
//!
//! Arguments: the address to listen on, the Redis URL, and what comes before a user's id in the key of their list.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use redis::aio::MultiplexedConnection;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Peer = State<(MultiplexedConnection, &'static str)>;

async fn list(State((mut redis, scope)): Peer, Path(user): Path<String>) -> Result<Vec<u8>, StatusCode> {
    redis::cmd("GET").arg([scope, &user].concat()).query_async(&mut redis).await.or(Err(StatusCode::BAD_GATEWAY))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [address, url, scope] = <[String; 3]>::try_from(arguments).or(Err("give ADDRESS REDIS_URL SCOPE"))?;
    let redis = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
    let routes = axum::Router::new().route("/v1/users/{user}/recommendations", axum::routing::get(list));
    let listener = tokio::net::TcpListener::bind(address).await?.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, routes.with_state((redis, &*scope.leak()))).await?)
}

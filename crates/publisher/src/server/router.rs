//! Getting commands to the nodes that own their keys: one pipeline for each node, with redirects and retries.
//!
//! The `redis` crate's cluster client pipelines within one slot only, and sends a command again when its fate is unknown.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use recoflow_data::lock;
use redis::{Cmd, ErrorKind, Pipeline, RedisError, RedisResult, Value};

use super::address::Address;
use super::layout::{Layout, Node};
use crate::Patience;

/// Refusals that come before a command has done anything, and that pass.
const PASSING: [&str; 7] = ["MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "READONLY", "MASTERDOWN"];

#[derive(Clone)]
pub(super) enum Target {
    Slot(u16),
    /// By its place in the layout.
    Node(usize),
    /// The host that a slot is moving to.
    Importing(String),
}

pub(super) struct Command {
    pub words: Cmd,
    pub target: Target,
    pub is_repeatable: bool,
}

/// The commands for one node, each with its place in the call.
struct Share {
    node: Arc<Node>,
    pipeline: Pipeline,
    /// No place stands for an `ASKING`.
    places: Vec<Option<(usize, Target)>>,
    is_repeatable: bool,
}

/// Why a share has no replies, and whether the server may have run it.
type Failure = (RedisError, bool);

pub(super) struct Router {
    address: Arc<Address>,
    layout: Mutex<Option<Arc<Layout>>>,
    discovering: tokio::sync::Mutex<()>,
}

fn passes(error: &RedisError) -> bool {
    error.is_io_error() || error.kind() == ErrorKind::Io || error.code().is_some_and(|code| PASSING.contains(&code))
}

impl Router {
    pub fn new(address: Arc<Address>) -> Router {
        Router { address, layout: Mutex::default(), discovering: Default::default() }
    }

    /// The last layout that was found.
    pub fn known(&self) -> Option<Arc<Layout>> {
        lock(&self.layout).clone()
    }

    async fn layout(&self) -> RedisResult<Arc<Layout>> {
        let fresh = || self.known().filter(|layout| !layout.is_stale.load(Relaxed));
        if let Some(layout) = fresh() {
            return Ok(layout);
        }
        let _turn = self.discovering.lock().await;
        if let Some(layout) = fresh() {
            return Ok(layout);
        }
        let layout = Arc::new(Box::pin(Layout::discover(&self.address, self.known().as_deref())).await?);
        *lock(&self.layout) = Some(Arc::clone(&layout));
        Ok(layout)
    }

    /// The reply to each command. Those for one key run in their order.
    pub async fn send(&self, commands: Vec<Command>, patience: Patience) -> RedisResult<Vec<Value>> {
        let outcome = tokio::time::timeout(patience.limit, self.keep_trying(commands, patience.retries)).await;
        outcome.unwrap_or_else(|_| {
            // A primary that hangs is about to be replaced.
            self.known().inspect(|layout| {
                layout.nodes.iter().for_each(|node| node.is_broken.store(true, Relaxed));
                layout.is_stale.store(true, Relaxed);
            });
            Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into())
        })
    }

    async fn keep_trying(&self, commands: Vec<Command>, retries: u32) -> RedisResult<Vec<Value>> {
        let mut values = vec![Value::Nil; commands.len()];
        let (mut pending, mut tries) = (Vec::from_iter(commands.into_iter().enumerate()), 0);
        loop {
            let error = match self.layout().await {
                Ok(layout) => match self.try_once(&layout, &mut pending, &mut values).await? {
                    Some(error) => error,
                    None => return Ok(values),
                },
                Err(error) => error,
            };
            if tries == retries || !passes(&error) {
                return Err(error);
            } else if tries > 0 {
                tokio::time::sleep(Duration::from_millis(50 << tries.min(10))).await;
            }
            tries += 1;
        }
    }

    /// Leaves in `pending` what may be sent again, and returns the reason.
    async fn try_once(
        &self,
        layout: &Layout,
        pending: &mut Vec<(usize, Command)>,
        values: &mut [Value],
    ) -> RedisResult<Option<RedisError>> {
        let (shares, mut reason) = (divide(layout, std::mem::take(pending)), None);
        let outcomes = match &shares[..] {
            [only] => vec![self.send_share(only).await],
            _ => futures_util::future::join_all(shares.iter().map(|share| self.send_share(share))).await,
        };
        for (share, outcome) in shares.into_iter().zip(outcomes) {
            let mut replies = match outcome {
                Ok(replies) => replies.into_iter(),
                Err((error, may_have_run)) => {
                    share.node.is_broken.store(true, Relaxed);
                    layout.is_stale.store(true, Relaxed);
                    if may_have_run && !share.is_repeatable {
                        return Err(error);
                    }
                    reason = Some(error);
                    Vec::new().into_iter()
                }
            };
            for (words, place) in share.pipeline.cmd_iter().zip(share.places) {
                let (reply, Some((place, mut target))) = (replies.next(), place) else { continue };
                match reply {
                    Some(Value::ServerError(error)) => {
                        let error = RedisError::from(error);
                        match (error.code(), error.detail().and_then(|detail| detail.split_once(' '))) {
                            _ if !passes(&error) => return Err(error),
                            (Some("ASK"), Some((_, host))) => target = Target::Importing(host.to_owned()),
                            (Some("MOVED"), Some((slot, _))) => target = Target::Slot(slot.parse().unwrap_or(0)),
                            _ => {}
                        }
                        layout.is_stale.fetch_or(error.code() != Some("ASK"), Relaxed);
                        reason = Some(error);
                    }
                    Some(value) => {
                        values[place] = value;
                        continue;
                    }
                    None => {}
                }
                pending.push((place, Command { words: words.clone(), target, is_repeatable: share.is_repeatable }));
            }
        }
        Ok(reason)
    }

    async fn send_share(&self, share: &Share) -> Result<Vec<Value>, Failure> {
        let connection = share.node.connection(&self.address, !share.is_repeatable).await.map_err(|e| (e, false))?;
        Node::send(connection, &share.pipeline).await.map_err(|e| (e, true))
    }
}

fn divide(layout: &Layout, commands: Vec<(usize, Command)>) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::with_capacity(layout.nodes.len());
    for (place, Command { words, target, is_repeatable }) in commands {
        let importing;
        let node = match &target {
            Target::Slot(slot) => &layout.nodes[layout.owners.get(usize::from(*slot)).map_or(0, |&node| node.into())],
            Target::Node(node) => &layout.nodes[node % layout.nodes.len()],
            Target::Importing(host) => {
                importing = Arc::new(Node::new(host.clone()));
                layout.nodes.iter().find(|node| node.host == *host).unwrap_or(&importing)
            }
        };
        let index = shares.iter().position(|share| share.node.host == node.host).unwrap_or(shares.len());
        if index == shares.len() {
            let node = Arc::clone(node);
            shares.push(Share { node, pipeline: redis::pipe(), places: Vec::new(), is_repeatable: true });
        }
        let share = &mut shares[index];
        if matches!(target, Target::Importing(_)) {
            share.pipeline.cmd("ASKING");
            share.places.push(None);
        }
        share.pipeline.add_command(words);
        share.places.push(Some((place, target)));
        share.is_repeatable &= is_repeatable;
    }
    shares
}

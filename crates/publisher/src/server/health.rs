//! What the primaries say about their memory and their replicas.

use std::time::{Duration, Instant};

use redis::InfoDict;

use super::Server;
use crate::{Error, Patience, Result};

pub(crate) struct Memory {
    /// Bytes that can be spread evenly over the primaries, if any has a `maxmemory`.
    pub free: Option<u64>,
    /// A `maxmemory-policy` that evicts keys without an expiry.
    pub evicting: Option<String>,
}

impl Server {
    /// Nothing if `INFO` is forbidden to this user, or has been taken away.
    async fn info(&self, node: usize, section: &str, patience: Patience) -> Result<Option<InfoDict>> {
        match self.ask(node, redis::cmd("INFO").arg(section).clone(), patience).await {
            Err(Error::Store { cause, .. }) if cause.starts_with("NOPERM") || cause.starts_with("ERR unknown") => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub async fn memory(&self, patience: Patience) -> Result<Option<Memory>> {
        let (mut memory, primaries) = (Memory { free: None, evicting: None }, self.primaries());
        for node in 0..primaries {
            let Some(info) = self.info(node, "memory", patience).await? else { return Ok(None) };
            let [limit, used, exempt] = ["maxmemory", "used_memory", "mem_not_counted_for_evict"]
                .map(|name| info.get::<u64>(name).unwrap_or(0));
            // A twentieth is left for clients' buffers, and for what the service writes meanwhile.
            let free =
                (limit - limit / 20).saturating_sub(used.saturating_sub(exempt)).saturating_mul(primaries as u64);
            memory.free = memory.free.into_iter().chain((limit > 0).then_some(free)).min();
            let policy = info.get::<String>("maxmemory_policy").filter(|policy| policy.starts_with("allkeys"));
            memory.evicting = memory.evicting.or(policy);
        }
        Ok(Some(memory))
    }

    /// Waits until every replica that is online has confirmed all that its primary has now.
    pub async fn await_replicas(&self, patience: Patience) -> Result<()> {
        let began = Instant::now();
        for node in 0..self.primaries() {
            let mut written = None;
            while let Some(info) = self.info(node, "replication", patience).await? {
                let written = *written.get_or_insert(info.get::<u64>("master_repl_offset").unwrap_or(0));
                let mut replicas = (0..).map_while(|i| info.get::<String>(&format!("slave{i}")));
                let is_behind = |line: &String| {
                    field(line, "state") == "online" && field(line, "offset").parse().is_ok_and(|at: u64| at < written)
                };
                let Some(line) = replicas.find(is_behind) else { break };
                if began.elapsed() > patience.limit {
                    let (host, port, store) = (field(&line, "ip"), field(&line, "port"), self.describe());
                    return Err(Error::Refused(format!("the replica {host}:{port} of {store} has not caught up")));
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }
}

/// From a line such as `ip=10.0.0.2,port=6379`.
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    line.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

//! The sources that stream. Each moves its position only after the journal has what lay before it.

mod follow;
mod kafka;
mod redis_stream;
mod tail;

use std::collections::BTreeSet;
use std::sync::Arc;

use recoflow_data::log::Actions;
use recoflow_data::read::Source;
use recoflow_data::spelling::quoted;
use tokio::sync::watch;

use crate::{Error, Inlet, Result};

/// The source whose events are posted to the service.
pub const POSTED: &str = "posted";

/// Whether events of this source reach the journal.
pub fn streams(source: &Source) -> bool {
    source.kafka.is_some() || source.redis.is_some() || source.follow || source.name.as_deref() == Some(POSTED)
}

/// Refuses sources whose events could not be told apart later.
pub fn check_sources(sources: &[Source]) -> Result<()> {
    let mut names = BTreeSet::new();
    for source in sources {
        let name = source.name.as_deref();
        let ways = [source.kafka.is_some(), source.redis.is_some(), source.follow, name == Some(POSTED)];
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_-.".contains(&byte);
        let problem = match name {
            None if streams(source) => "a source that streams needs a `name`, under which its events are kept".into(),
            None => continue,
            Some(name) if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) => {
                format!("the `name` {} must be 1 to 64 small letters, digits, `_`, `-` or `.`", quoted(name))
            }
            Some(name) if !names.insert(name) => format!("two sources have the name `{name}`"),
            Some(name) if ways.iter().filter(|&&way| way).count() > 1 => {
                format!("source `{name}` may stream in one way only: `kafka`, `redis`, `follow`, or by being `posted`")
            }
            Some(name)
                if source.follow && (source.paths.is_empty() || source.paths.iter().any(|p| p.contains("://"))) =>
            {
                format!("source `{name}`: `follow` needs `paths` on disk")
            }
            Some(_) => continue,
        };
        return Err(Error::Settings(problem));
    }
    Ok(())
}

/// A source whose settings have been checked.
pub struct Stream {
    inlet: Arc<Inlet>,
    way: Way,
}

enum Way {
    Kafka(Box<kafka::Consumer>),
    Redis(Box<redis_stream::Consumer>),
    Files(Box<follow::Follower>),
}

impl Stream {
    /// Nothing for a source that has no broker or file to read. Connects to nothing yet.
    pub fn new(source: &Source, actions: &Actions, inlet: Arc<Inlet>) -> Result<Option<Stream>> {
        let group = format!("{}-{}", inlet.journal.prefix(), inlet.name);
        let way = match (&source.kafka, &source.redis) {
            (Some(kafka), _) => kafka::Consumer::new(source, kafka, actions, group).map(Box::new).map(Way::Kafka),
            (_, Some(redis)) => {
                redis_stream::Consumer::new(source, redis, actions, group).map(Box::new).map(Way::Redis)
            }
            _ if source.follow => follow::Follower::new(source, actions).map(Box::new).map(Way::Files),
            _ => return Ok(None),
        };
        let way = way.map_err(|error| Error::Settings(format!("source `{}`: {error}", inlet.name)))?;
        Ok(Some(Stream { inlet, way }))
    }

    /// Reads until `stop` turns true, and outlasts any failure. Files are read with blocking calls.
    pub async fn run(self, stop: Stop) {
        match self.way {
            Way::Kafka(consumer) => consumer.run(self.inlet, &stop).await,
            Way::Redis(consumer) => drop(until(&stop, consumer.run(&self.inlet)).await),
            Way::Files(follower) => drop(until(&stop, follower.run(&self.inlet)).await),
        }
    }
}

pub type Stop = watch::Receiver<bool>;

/// What `work` gives, unless the stop comes first.
pub(crate) async fn until<T>(stop: &Stop, work: impl Future<Output = T>) -> Option<T> {
    let mut stop = stop.clone();
    tokio::select! {
        biased;
        _ = stop.wait_for(|stopped| *stopped) => None,
        done = work => Some(done),
    }
}

/// The identity of what stands at these numbered places in something named.
fn identity(name: &[u8], places: &[u64]) -> u64 {
    use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
    places.iter().fold(xxh3_64(name), |hash, place| xxh3_64_with_seed(&place.to_le_bytes(), hash))
}

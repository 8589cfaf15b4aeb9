//! Kafka topics, read in a consumer group.

use std::time::{Duration, Instant};

use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, ConsumerRecord, IsolationLevel};
use recoflow_data::log::{Actions, MessageReader};
use recoflow_data::read::{KafkaSource, Record, Sasl, Source, Start, secret};
use tokio::time::{sleep, timeout};

use super::{Stop, identity, until};
use crate::{Error, Inlet, Origin, Place, Result};

const BATCH: i32 = 4096;

/// What was read since the last commit is read again after a kill, and dropped as repeats.
const COMMIT_EVERY: Duration = Duration::from_secs(1);

/// How long the partitions of a killed copy wait for another. Brokers accept 6 seconds and more by default.
const SESSION: Duration = Duration::from_secs(10);

/// The client asks all brokers in one round, so one with nothing new holds up the others' next messages this long.
const FETCH_WAIT: Duration = Duration::from_millis(20);

const FAREWELL: Duration = Duration::from_secs(3);

/// Failed polls in a row, after which the connections are made anew.
const PATIENCE: usize = 10;

pub(super) struct Consumer {
    reader: MessageReader,
    brokers: String,
    topics: Vec<String>,
    group: String,
    security: AuthConfig,
    start: Start,
}

fn security(kafka: &KafkaSource) -> Result<AuthConfig> {
    let wrong = |message: &str| Err(Error::Settings(message.into()));
    let mut tls =
        kafka.ca.as_ref().map_or_else(|| TlsConfig::new().with_native_roots(), |ca| TlsConfig::new().with_ca_cert(ca));
    match (&kafka.certificate, &kafka.key) {
        (Some(certificate), Some(key)) => tls = tls.with_client_cert(certificate, key),
        (None, None) => {}
        _ => return wrong("`certificate` and `key` go together"),
    }
    let has_files = kafka.ca.is_some() || kafka.key.is_some();
    let login = match (kafka.sasl, &kafka.username, &kafka.password) {
        (Some(sasl), Some(username), Some(password)) => {
            let (username, password) = (secret(username, "username")?, secret(password, "password")?);
            match sasl {
                Sasl::Plain => AuthConfig::sasl_plain(username, password),
                Sasl::ScramSha256 => AuthConfig::sasl_scram_sha256(username, password),
                Sasl::ScramSha512 => AuthConfig::sasl_scram_sha512(username, password),
            }
        }
        (None, None, None) => AuthConfig::plaintext(),
        _ => return wrong("`sasl`, `username` and `password` go together"),
    };
    match kafka.tls.unwrap_or(has_files || kafka.sasl.is_some()) {
        true => Ok(login.with_tls(tls)),
        false if has_files => wrong("`ca`, `certificate` and `key` need `tls`"),
        false => Ok(login),
    }
}

impl Consumer {
    pub fn new(source: &Source, kafka: &KafkaSource, actions: &Actions, group: String) -> Result<Consumer> {
        if kafka.brokers.is_empty() || kafka.topics.is_empty() {
            return Err(Error::Settings("`kafka` needs at least one of each of `brokers` and `topics`".into()));
        } else if kafka.brokers.iter().any(|broker| broker.contains(['/', '@'])) {
            return Err(Error::Settings("each of `brokers` is a host and a port, such as kafka1:9092".into()));
        }
        let brokers = kafka.brokers.iter().map(|broker| secret(broker, "brokers"));
        Ok(Consumer {
            reader: MessageReader::for_broker(source, actions)?,
            brokers: brokers.collect::<Result<Vec<_>, _>>()?.join(","),
            topics: kafka.topics.clone(),
            group: kafka.group.clone().unwrap_or(group),
            security: security(kafka)?,
            start: source.start,
        })
    }

    async fn join(&self) -> krafka::Result<krafka::consumer::Consumer> {
        let client = krafka::Kafka::builder(&self.brokers).client_id("recoflow").security(self.security.clone());
        let reset = if self.start == Start::End { AutoOffsetReset::Latest } else { AutoOffsetReset::Earliest };
        let consumer = (client.connect().await?.consumer(&self.group))
            .enable_auto_commit(false)
            .auto_offset_reset(reset)
            .isolation_level(IsolationLevel::ReadCommitted)
            .max_poll_records(BATCH)
            .max_buffered_records(4 * BATCH)
            .fetch_max_wait(FETCH_WAIT)
            .session_timeout(SESSION)
            .heartbeat_interval(SESSION / 10)
            .metrics_push(false)
            .build()
            .await?;
        consumer.subscribe(&self.topics).await.map(|()| consumer)
    }

    pub async fn run(&self, inlet: &Inlet, stop: &Stop) {
        let join = async || self.join().await.map_err(|e| Error::Failed(format!("Kafka at {}: {e}", self.brokers)));
        while let Some(consumer) = until(stop, inlet.insist(join)).await {
            let mut is_stored = true;
            until(stop, self.consume(&consumer, inlet, &mut is_stored)).await;
            // Leaving the group hands the partitions over at once. Failing to costs only repeats and a wait.
            if is_stored {
                let _ = timeout(FAREWELL, consumer.commit()).await;
            }
            let _ = timeout(FAREWELL, consumer.close()).await;
        }
    }

    /// `is_stored` says whether the journal has all that the consumer has handed out, so that it may be committed.
    async fn consume(&self, consumer: &krafka::consumer::Consumer, inlet: &Inlet, is_stored: &mut bool) {
        let (mut failures, mut uncommitted) = (0, Some(Instant::now()));
        while failures < PATIENCE {
            match consumer.poll(COMMIT_EVERY).await {
                Ok(records) if records.is_empty() => failures = 0,
                Ok(records) => {
                    *is_stored = false;
                    if let Err(error) = self.store(&records, inlet).await {
                        return inlet.trouble(&error);
                    }
                    (*is_stored, failures) = (true, 0);
                    uncommitted.get_or_insert_with(Instant::now);
                }
                Err(error) => {
                    inlet.trouble(&format!("Kafka at {}: {error}", self.brokers));
                    failures += 1;
                    sleep(Duration::from_millis(200)).await;
                }
            }
            // A commit is refused during a rebalance, and the next one makes up for it.
            if uncommitted.is_some_and(|since| since.elapsed() >= COMMIT_EVERY) {
                let is_done = consumer.commit().await.is_ok() && !consumer.assignment().await.is_empty();
                uncommitted = (!is_done).then(Instant::now);
            }
        }
    }

    async fn store(&self, records: &[ConsumerRecord], inlet: &Inlet) -> Result<()> {
        let messages: Vec<&[u8]> = records.iter().map(|record| record.value.as_deref().unwrap_or_default()).collect();
        let place = |at: &Record| {
            let ConsumerRecord { topic, partition, offset, timestamp, .. } = &records[at.message];
            // The timestamp tells a topic that was made anew, whose offsets start again.
            let places = [*partition as u64, *offset as u64, *timestamp as u64, at.bytes.start as u64];
            let time = Some(*timestamp).filter(|time| (1..1 << 47).contains(time));
            Place { identity: identity(topic.as_bytes(), &places), origin: Origin::Message, time }
        };
        let name = |at: &Record| {
            let ConsumerRecord { topic, partition, offset, .. } = &records[at.message];
            format!("topic {topic}, partition {partition}, offset {offset}")
        };
        inlet.store(&messages, self.reader.read(&messages)?, place, name).await;
        Ok(())
    }
}

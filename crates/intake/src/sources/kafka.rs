//! Kafka topics, read in a consumer group.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rdkafka::consumer::{Consumer as _, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Message};
use recoflow_data::log::{Actions, MessageReader};
use recoflow_data::read::{KafkaSource, Record, Sasl, Source, Start, secret};

use super::{Stop, identity, until};
use crate::{Error, Inlet, Origin, Place, Result};

const BATCH: usize = 4096;

/// How long a stop waits to commit and leave the group. Failing to costs only repeats, and a wait for the others.
const FAREWELL: Duration = Duration::from_secs(3);

const TUNING: [(&str, &str); 10] = [
    ("client.id", "recoflow"),
    // The library commits only the offsets that it is given, which are those of stored messages.
    ("enable.auto.offset.store", "false"),
    ("auto.commit.interval.ms", "1000"),
    // How long the partitions of a killed copy wait for another. Brokers accept 6 seconds and more by default.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    // Behind a slow store, fetching pauses at this many kilobytes, and goes on soon after there is room.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
    // Some brokers sit out the whole wait of an empty fetch, though a message comes meanwhile.
    ("fetch.wait.max.ms", "20"),
    // A topic or a partition that is added later is found this soon.
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("enable.metrics.push", "false"),
];

pub(super) struct Consumer {
    reader: MessageReader,
    config: ClientConfig,
    topics: Vec<String>,
}

/// Passes on each error with its cause, which a poll does not give.
struct Troubles(Arc<Inlet>);

impl ClientContext for Troubles {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.0.trouble(&format!("Kafka: {reason}"));
        }
    }
}

impl ConsumerContext for Troubles {}

fn secure(kafka: &KafkaSource, config: &mut ClientConfig) -> Result<()> {
    let wrong = |message: &str| Err(Error::Settings(message.into()));
    let files = [("ca", &kafka.ca), ("certificate", &kafka.certificate), ("key", &kafka.key)];
    let files = Vec::from_iter(files.into_iter().filter_map(|(name, file)| Some((name, file.as_ref()?))));
    for &(name, file) in &files {
        std::fs::File::open(file).map_err(recoflow_data::Error::reading(file))?;
        config.set(format!("ssl.{name}.location"), file);
    }
    match (kafka.sasl, &kafka.username, &kafka.password) {
        (Some(sasl), Some(username), Some(password)) => {
            let mechanism = match sasl {
                Sasl::Plain => "PLAIN",
                Sasl::ScramSha256 => "SCRAM-SHA-256",
                Sasl::ScramSha512 => "SCRAM-SHA-512",
            };
            config.set("sasl.mechanism", mechanism).set("sasl.username", secret(username, "username")?);
            config.set("sasl.password", secret(password, "password")?);
        }
        (None, None, None) => {}
        _ => return wrong("`sasl`, `username` and `password` go together"),
    }
    let protocol = match (kafka.tls.unwrap_or(!files.is_empty() || kafka.sasl.is_some()), kafka.sasl) {
        _ if kafka.certificate.is_some() != kafka.key.is_some() => return wrong("`certificate` and `key` go together"),
        (false, _) if !files.is_empty() => return wrong("`ca`, `certificate` and `key` need `tls`"),
        (false, None) => "plaintext",
        (false, Some(_)) => "sasl_plaintext",
        (true, None) => "ssl",
        (true, Some(_)) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    Ok(())
}

fn failure(error: KafkaError) -> Error {
    match error {
        // It would repeat the value, which may be a password.
        KafkaError::ClientConfig(_, _, setting, _) => Error::Failed(format!("Kafka's client refuses `{setting}`")),
        other => Error::Failed(format!("Kafka: {other}")),
    }
}

impl Consumer {
    pub fn new(source: &Source, kafka: &KafkaSource, actions: &Actions, group: String) -> Result<Consumer> {
        let brokers = kafka.brokers.iter().map(|broker| secret(broker, "brokers")).collect::<Result<Vec<_>, _>>()?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if brokers.is_empty() || brokers.iter().any(|broker| broker.contains(['/', '@'])) {
            return Err(Error::Settings("`brokers` must list hosts with their ports, such as kafka1:9092".into()));
        } else if kafka.topics.is_empty()
            || kafka.topics.iter().any(|name| name.is_empty() || !name.bytes().all(is_plain))
        {
            return Err(Error::Settings("`topics` must list names of letters, digits, `.`, `_` and `-`".into()));
        }
        let mut config = ClientConfig::from_iter(TUNING.map(|(key, value)| (key.to_owned(), value.to_owned())));
        config.set("bootstrap.servers", brokers.join(",")).set("group.id", kafka.group.clone().unwrap_or(group));
        config.set("auto.offset.reset", if source.start == Start::End { "latest" } else { "earliest" });
        secure(kafka, &mut config)?;
        Ok(Consumer { reader: MessageReader::for_broker(source, actions)?, config, topics: kafka.topics.clone() })
    }

    pub async fn run(&self, inlet: Arc<Inlet>, stop: &Stop) {
        let join = async || {
            let consumer: StreamConsumer<_> =
                self.config.create_with_context(Troubles(Arc::clone(&inlet))).map_err(failure)?;
            consumer.subscribe(&Vec::from_iter(self.topics.iter().map(String::as_str))).map_err(failure)?;
            Ok(consumer)
        };
        while let Some(consumer) = until(stop, inlet.insist(join)).await {
            if let Some(Err(error)) = until(stop, self.consume(&consumer, &inlet)).await {
                inlet.trouble(&error);
                until(stop, tokio::time::sleep(Duration::from_secs(1))).await;
            }
            // Closing blocks for as long as the broker is away.
            let (closing, closed) = tokio::sync::oneshot::channel::<()>();
            let _ = std::thread::Builder::new().spawn(move || drop((consumer, closing)));
            let _ = tokio::time::timeout(FAREWELL, closed).await;
        }
    }

    /// The client mends all but a fatal error by itself.
    async fn consume(&self, consumer: &StreamConsumer<Troubles>, inlet: &Inlet) -> Result<()> {
        let mut batches = consumer.stream().ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            let mut records = Vec::with_capacity(batch.len());
            for record in batch {
                match record {
                    Ok(record) => records.push(record),
                    Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(failure(error)),
                    // The context has told of it.
                    Err(_) => {}
                }
            }
            self.store(&records, inlet).await?;
            for run in records.chunk_by(|a, b| a.partition() == b.partition() && a.topic() == b.topic()) {
                // It fails for a partition that has gone to another copy, which reads these messages again.
                let _ = consumer.store_offset_from_message(&run[run.len() - 1]);
            }
        }
        Ok(())
    }

    async fn store(&self, records: &[BorrowedMessage<'_>], inlet: &Inlet) -> Result<()> {
        let messages: Vec<&[u8]> = records.iter().map(|record| record.payload().unwrap_or_default()).collect();
        let place = |at: &Record| {
            let record = &records[at.message];
            let time = record.timestamp().to_millis().filter(|time| (1..1 << 47).contains(time));
            // The timestamp tells a topic that was made anew, whose offsets start again.
            let places = [record.partition().into(), record.offset(), time.unwrap_or(0), at.bytes.start as i64];
            let identity = identity(record.topic().as_bytes(), &places.map(|place| place as u64));
            Place { identity, origin: Origin::Message, time }
        };
        let name = |at: &Record| {
            let record = &records[at.message];
            format!("topic {}, partition {}, offset {}", record.topic(), record.partition(), record.offset())
        };
        inlet.store(&messages, self.reader.read(&messages)?, place, name).await;
        Ok(())
    }
}

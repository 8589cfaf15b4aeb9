//! Events that are posted to the service: the source named `posted`.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use recoflow_data::Progress;
use recoflow_data::log::{MessageReader, Rule, roles};
use recoflow_data::read::{ColumnRef, Format, Source};
use recoflow_data::time::TimeUnit;
use recoflow_feed::api::Event;
use recoflow_feed::{Intake, IntakeError};
use recoflow_intake::{Archive, Inlet, Journal, Origin, POSTED, Place, check_sources};
use recoflow_publisher::Shelf;
use serde::Serialize;

use super::intake_error;
use crate::{Context, Result};

struct Posted {
    reader: MessageReader,
    inlet: Inlet,
    journal: Journal,
    archive: Archive,
}

/// An event as a message, so that it is read as those of every other source are.
#[derive(Serialize)]
struct Message<'a> {
    #[serde(flatten)]
    fields: &'a HashMap<String, String>,
    user: &'a str,
    item: &'a str,
    action: &'a str,
    time: Option<i64>,
    event_id: Option<&'a str>,
    quantity: Option<f64>,
    rating: Option<f64>,
}

impl Context {
    /// Where the service puts posted events.
    pub(crate) fn intake(&self, shelf: &Shelf) -> Result<Arc<dyn Intake>> {
        check_sources(&self.settings.log).map_err(intake_error)?;
        let given = self.settings.log.iter().find(|source| source.name.as_deref() == Some(POSTED));
        // The source's other settings say how its own log is spelled, if it has one.
        let Source { keep, drop, action, actions, missing, unrated, .. } = given.cloned().unwrap_or_default();
        let columns = roles::LOG.iter().map(|role| (role.name.to_owned(), ColumnRef::Name(role.name.to_owned())));
        let spelling = Source {
            format: Some(Format::Jsonl),
            columns: Some(columns.collect()),
            time_unit: Some(TimeUnit::Ms),
            decimal: Some('.'),
            ..Source::default()
        };
        let source = Source { keep, drop, action, actions, missing, unrated, ..spelling };
        let reader = MessageReader::for_broker(&source, &Rule::new(&self.settings.rating)?.actions)?;
        let journal = Journal::new(shelf);
        let inlet = Inlet::new(POSTED, &journal, &self.progress);
        Ok(Arc::new(Posted { reader, inlet, journal, archive: self.archive()? }))
    }
}

fn refusal(error: impl Into<recoflow_intake::Error>) -> IntakeError {
    match error.into() {
        recoflow_intake::Error::Overloaded => IntakeError::Overloaded,
        other => IntakeError::Unavailable(other.to_string()),
    }
}

impl Posted {
    async fn store(&self, events: Vec<Event>) -> Result<usize, IntakeError> {
        let spell = |Event { user, item, action, time, event_id, quantity, rating, fields, .. }: &Event| {
            let (time, event_id, quantity, rating) = (*time, event_id.as_deref(), *quantity, *rating);
            let message = Message { fields, user, item, action, time, event_id, quantity, rating };
            serde_json::to_vec(&message).map_err(|e| IntakeError::Invalid(e.to_string()))
        };
        let messages = events.iter().map(spell).collect::<Result<Vec<_>, _>>()?;
        let arrivals = self.reader.read(&Vec::from_iter(messages.iter().map(Vec::as_slice))).map_err(refusal)?;
        if let Some((record, reason)) = arrivals.rejects.first() {
            return Err(IntakeError::Invalid(format!("event {}: {reason}", record.message + 1)));
        }
        let kept = arrivals.events();
        let anew = |_: &_| Place { identity: fastrand::u64(..), origin: Origin::Message, time: None };
        self.journal.offer(&self.inlet.events(&kept, anew)).await.map_err(refusal)?;
        self.inlet.enter(&arrivals.account);
        Ok(kept.len())
    }
}

impl Intake for Posted {
    fn record(&self, events: Vec<Event>) -> BoxFuture<'_, Result<usize, IntakeError>> {
        Box::pin(self.store(events))
    }

    fn forget<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), IntakeError>> {
        let (archive, journal, user) = (self.archive.clone(), self.journal.clone(), user.to_owned());
        Box::pin(async move {
            // On a thread of its own, an erasure goes on to its end even if its caller stops waiting.
            let erasing = tokio::task::spawn_blocking(move || archive.forget(&journal, &user, &Progress::default()));
            erasing.await.map_err(|e| IntakeError::Unavailable(e.to_string()))?.map_err(refusal)
        })
    }
}

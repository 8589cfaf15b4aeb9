//! Writing a generation, and making it live.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::sync::Mutex;

use recoflow_data::{Ids, lock, time};

use crate::live::FORMAT;
use crate::shelf::number_in;
use crate::{Batch, Error, Measures, Op, Result, Shelf, Subject, Summary, wait};

/// A generation that is not live yet. Dropping it removes what was written.
pub struct Generation<'a> {
    shelf: &'a Shelf,
    number: u64,
    written: Mutex<(File, [usize; 10])>,
    /// From the moment the pointer may have moved, the lists are left alone.
    may_be_live: bool,
}

fn scratch_failure(cause: io::Error) -> Error {
    Error::Refused(format!("cannot use a temporary file: {cause}"))
}

impl<'a> Generation<'a> {
    /// Takes the next fencing number. There is no lock to wait for: of two publishes, the later one wins.
    pub fn begin(shelf: &'a Shelf) -> Result<Generation<'a>> {
        let written = Mutex::new((tempfile::tempfile().map_err(scratch_failure)?, [0; 10]));
        let ledger = shelf.amend(|ledger| {
            // The pointer counts too, in case the ledger was lost.
            ledger.taken = ledger.taken.max(ledger.live.as_deref().and_then(number_in).unwrap_or(0)).saturating_add(1);
            Ok(())
        })?;
        Ok(Generation { shelf, number: ledger.taken, written, may_be_live: false })
    }

    pub fn name(&self) -> String {
        format!("g{}", self.number)
    }

    /// Adds lists, from any thread. Each subject must come once.
    pub fn add(&self, batch: &Batch) -> Result<()> {
        let mut written = lock(&self.written);
        let tagged = Ids::from_iter(batch.ids.iter().map(|id| format!("{}{id}", batch.subject as u8)));
        written.0.write_all(&tagged.to_bytes()).map_err(scratch_failure)?;
        written.1[batch.subject as usize] += batch.len();
        drop(written);
        let name = self.name();
        let set = |(id, value): (&str, &Vec<u8>)| Op::set(self.shelf.list_key(&name, batch.subject, id), value.clone());
        wait(self.shelf.run(batch.ids.iter().zip(&batch.values).map(set).collect())).map(drop)
    }

    /// Checks the generation, moves the pointer to it, and removes all but it and the one before.
    /// A clean-up that fails is returned beside the summary: the lists are live, and the next publish tries again.
    pub fn publish(mut self, hot: &[String], measures: Measures) -> Result<(Summary, Result<()>)> {
        let (shelf, generation) = (self.shelf, self.name());
        let (mut file, counts) = {
            let written = lock(&self.written);
            (written.0.try_clone().map_err(scratch_failure)?, written.1)
        };
        let (users, similar) = (counts[Subject::User as usize], counts[Subject::Similar as usize]);
        if users == 0 || hot.is_empty() {
            return Err(Error::Refused(
                "there are no lists, or no item that is available and liked for the hot list".into(),
            ));
        }
        file.rewind().map_err(scratch_failure)?;
        let (mut reader, mut found) = (BufReader::new(file), 0);
        while !reader.fill_buf().map_err(scratch_failure)?.is_empty() {
            let mut some = Vec::new();
            (0..20_000)
                .try_for_each(|_| reader.read_until(Ids::SEPARATOR, &mut some).map(drop))
                .map_err(scratch_failure)?;
            let key =
                |id: &str| shelf.list_key(&generation, Subject::ALL[usize::from(id.as_bytes()[0] - b'0')], &id[1..]);
            found += wait(shelf.store.count(&Vec::from_iter(Ids::from_bytes(&some).iter().map(key)), shelf.patience))?;
        }
        let (published, hot_json) = (time::now(), serde_json::json!(hot).to_string());
        let mut summary = Summary {
            format: FORMAT,
            generation,
            published,
            users,
            similar,
            hot: hot.len(),
            bytes: 0,
            previous: None,
            measures,
        };
        let ledger = shelf.amend(|ledger| {
            self.may_be_live = false;
            if ledger.floor > self.number {
                return Err(Error::Superseded);
            } else if found < counts.iter().sum() {
                return Err(Error::Refused(format!(
                    "lists went missing from {}; is it evicting keys?",
                    shelf.describe()
                )));
            }
            summary.previous.clone_from(&ledger.live);
            let meta = Op::set(shelf.summary_key(&summary.generation), serde_json::json!(summary).to_string());
            wait(shelf.each([Op::set(shelf.hot_key(&summary.generation), hot_json.clone()), meta]))?;
            (ledger.spare, ledger.floor) = (ledger.live.replace(summary.generation.clone()), self.number);
            self.may_be_live = true;
            Ok(())
        })?;
        Ok((summary, wait(shelf.remove(|number| number < self.number && !ledger.keeps(number)))))
    }
}

impl Drop for Generation<'_> {
    fn drop(&mut self) {
        if !self.may_be_live && lock(&self.written).1 != [0; 10] {
            // If the store is down, the next publish removes it.
            let _ = wait(self.shelf.remove(|number| number == self.number));
        }
    }
}

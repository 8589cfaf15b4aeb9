//! The record of what went into a generation, for checking that it is all there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};

use recoflow_data::Ids;

use crate::{Batch, Error, Result, Subject};

/// Ids that are read back together.
const STEP: usize = 50_000;

/// What a batch held, without its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) subject: Subject,
    pub(crate) ids: Ids,
    /// About how much of a server's memory it takes.
    pub(crate) bytes: u64,
}

/// Redis's memory for a key: its entry in the table, and two strings in the allocator's size classes.
pub(crate) fn footprint(key: usize, value: usize) -> u64 {
    let allocated = |bytes: usize| bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16));
    (64 + allocated(key + 4) + allocated(value + 6)) as u64
}

impl Receipt {
    /// `scope` is the length of the keys without their ids.
    pub(crate) fn of(batch: &Batch, scope: usize) -> Receipt {
        let bytes = batch.iter().map(|(id, value)| footprint(scope + id.len(), value.len())).sum();
        Receipt { subject: batch.subject, ids: batch.ids.clone(), bytes }
    }

    /// For a worker to send.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.subject as u8][..], &self.bytes.to_le_bytes(), &self.ids.to_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Receipt> {
        let (&subject, rest) = bytes.split_first()?;
        let (size, ids) = rest.split_first_chunk()?;
        let subject = *Subject::ALL.get(usize::from(subject))?;
        Some(Receipt { subject, ids: Ids::from_bytes(ids), bytes: u64::from_le_bytes(*size) })
    }
}

/// The ids wait in temporary files, one for each subject, since they need not fit in memory.
#[derive(Default)]
pub(crate) struct Written {
    files: [Option<File>; Subject::ALL.len()],
    counts: [usize; Subject::ALL.len()],
    pub bytes: u64,
}

fn scratch_failure(cause: io::Error) -> Error {
    Error::Refused(format!("cannot use a temporary file: {cause}"))
}

impl Written {
    pub fn note(&mut self, receipt: &Receipt) -> Result<()> {
        let file = match &mut self.files[receipt.subject as usize] {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(scratch_failure)?),
        };
        self.counts[receipt.subject as usize] += receipt.ids.len();
        self.bytes += receipt.bytes;
        file.write_all(&receipt.ids.to_bytes()).map_err(scratch_failure)
    }

    pub fn count(&self, subject: Subject) -> usize {
        self.counts[subject as usize]
    }

    /// Passes the ids of a subject to `each`, some at a time.
    pub fn read(&self, subject: Subject, mut each: impl FnMut(Ids) -> Result<()>) -> Result<()> {
        let Some(mut file) = self.files[subject as usize].as_ref() else { return Ok(()) };
        let mut reader = file.rewind().map(|()| BufReader::new(file)).map_err(scratch_failure)?;
        loop {
            let (mut some, mut count) = (Vec::new(), 0);
            while count < STEP && reader.read_until(Ids::SEPARATOR, &mut some).map_err(scratch_failure)? > 0 {
                count += 1;
            }
            if count == 0 {
                return Ok(());
            }
            each(Ids::from_bytes(&some))?;
        }
    }
}

//! The operations that change nothing.

use std::ops::Bound::{Excluded, Included, Unbounded};

use heed::RoTxn;

use super::table::{Collection, Fault, HASH, Head, SET, STREAM, Table, VALUE, id_bytes, key_in, key_row, number};
use crate::store::Cursor;
use crate::{Entry, EntryId, Key, Op, Reply};

/// Keys in one step of a scan. Deleting them is one wait for the disk.
const SCAN_KEYS: usize = 50_000;

impl Table {
    /// What follows the head of a key that has not expired.
    fn body<'t>(self, txn: &'t RoTxn<'_>, key: &Key, kind: u8, now: u64) -> Result<Option<&'t [u8]>, Fault> {
        let found = self.0.get(txn, &key_row(key))?.map(Head::read).filter(|(head, _)| head.is_alive(now));
        found.map(|(head, body)| head.expect(kind).map(|()| body)).transpose()
    }

    pub(super) fn value<'t>(self, txn: &'t RoTxn<'_>, key: &Key, now: u64) -> Result<Option<&'t [u8]>, Fault> {
        self.body(txn, key, VALUE, now)
    }

    pub(super) fn exists(self, txn: &RoTxn<'_>, key: &Key, now: u64) -> Result<bool, Fault> {
        Ok(self.0.get(txn, &key_row(key))?.is_some_and(|row| Head::read(row).0.is_alive(now)))
    }

    pub(super) fn read(self, txn: &RoTxn<'_>, op: &Op, now: u64) -> Result<Reply, Fault> {
        // No collection has the serial number 0, so the default one is empty.
        let collection =
            |kind| self.body(txn, op.key(), kind, now).map(|body| Collection::read(body.unwrap_or_default()));
        let bytes = |found: Option<&[u8]>| found.map_or(Reply::Nothing, |bytes| Reply::Bytes(bytes.to_vec()));
        let parts = |kind| -> Result<Vec<(String, Vec<u8>)>, Fault> {
            let rows = self.0.prefix_iter(txn, &collection(kind)?.row(&[]))?;
            let name = |row: &[u8]| String::from_utf8_lossy(&row[Collection::PREFIX..]).into_owned();
            rows.map(|row| Ok(row.map(|(row, value)| (name(row), value.to_vec()))?)).collect()
        };
        let entry = |row: heed::Result<(&[u8], &[u8])>| {
            let (id, value) = row.map(|(row, value)| (&row[Collection::PREFIX..], value.to_vec()))?;
            Ok::<_, Fault>(Entry { id: EntryId { time: number(id, 0), sequence: number(id, 1) }, value })
        };
        Ok(match op {
            Op::Get(key) => bytes(self.value(txn, key, now)?),
            Op::GetField(_, field) => bytes(self.0.get(txn, &collection(HASH)?.row(field.as_bytes()))?),
            Op::Members(_) => Reply::Members(parts(SET)?.into_iter().map(|(member, _)| member).collect()),
            Op::Fields(_) => Reply::Fields(parts(HASH)?),
            Op::Length(_) => Reply::Number(collection(STREAM)?.length as i64),
            Op::After { id, count, .. } => {
                let stream = collection(STREAM)?;
                let (from, to) = (stream.row(&id_bytes(*id)), stream.end());
                let rows = self.0.range(txn, &(Excluded(&from[..]), Excluded(&to[..])))?;
                Reply::Entries(rows.take(*count).map(entry).collect::<Result<_, _>>()?)
            }
            Op::Latest { up_to, count, .. } => {
                let stream = collection(STREAM)?;
                let (from, to) = (stream.row(&[]), stream.row(&id_bytes(*up_to)));
                let rows = self.0.rev_range(txn, &(Included(&from[..]), Included(&to[..])))?;
                Reply::Entries(rows.take(*count).map(entry).collect::<Result<_, _>>()?)
            }
            _ => Reply::Nothing,
        })
    }

    pub(super) fn scan(self, txn: &RoTxn<'_>, start: &str, cursor: &mut Cursor) -> Result<Vec<Key>, Fault> {
        let (start, at, mut keys) = ([b"k", start.as_bytes()].concat(), std::mem::take(&mut cursor.at), Vec::new());
        let from = if at.is_empty() { Included(&start[..]) } else { Excluded(&at[..]) };
        for row in self.0.range(txn, &(from, Unbounded))? {
            let Some(row) = Some(row?.0).filter(|row| row.starts_with(&start)) else { break };
            keys.extend(key_in(row));
            if keys.len() == SCAN_KEYS {
                cursor.at = row.to_vec();
                return Ok(keys);
            }
        }
        cursor.is_done = true;
        Ok(keys)
    }

    /// The earliest `x` row, if its time has come.
    pub(super) fn next_due(self, txn: &RoTxn<'_>, now: u64) -> Result<Option<Vec<u8>>, Fault> {
        let first = self.0.get_greater_than(txn, b"x")?.map(|(row, _)| row);
        Ok(first.filter(|row| number(&row[1..], 0) <= now).map(<[u8]>::to_vec))
    }
}

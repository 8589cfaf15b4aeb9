//! The operations that change the table, and the freeing of expired keys.

use std::ops::Bound::{Excluded, Included};

use heed::RwTxn;

use super::table::{
    Collection, Expiry, Fault, HASH, Head, SET, STREAM, Table, VALUE, due_row, id_bytes, key_row, number,
};
use crate::op::millis;
use crate::{EntryId, Op, Reply};

impl Table {
    pub(super) fn write(self, txn: &mut RwTxn<'_>, op: &Op, now: u64) -> Result<Reply, Fault> {
        let row = &key_row(op.key())[..];
        let mut change = |kind, change: &dyn Fn(&mut RwTxn<'_>, &mut Collection) -> Result<Reply, Fault>| {
            self.change(txn, row, kind, now, change)
        };
        match op {
            Op::AddMember(_, member) => change(SET, &|txn, set| self.put_part(txn, set, member.as_bytes(), &[])),
            Op::RemoveMember(_, member) => change(SET, &|txn, set| self.delete_part(txn, set, member.as_bytes())),
            Op::SetField(_, field, value) => {
                change(HASH, &|txn, hash| self.put_part(txn, hash, field.as_bytes(), value))
            }
            Op::DeleteField(_, field) => change(HASH, &|txn, hash| self.delete_part(txn, hash, field.as_bytes())),
            Op::Increment(_, field, by) => change(HASH, &|txn, hash| {
                let before = self.0.get(txn, &hash.row(field.as_bytes()))?.unwrap_or(b"0");
                let sum = str::from_utf8(before).ok().and_then(|text| text.parse::<i64>().ok()?.checked_add(*by));
                let sum = sum.ok_or(Fault::Misuse("a field is not a number, or would overflow"))?;
                self.put_part(txn, hash, field.as_bytes(), sum.to_string().as_bytes()).map(|_| Reply::Number(sum))
            }),
            Op::Append { value, cap, .. } => change(STREAM, &|txn, stream| {
                stream.last = stream.last.next().max(EntryId::at(now));
                self.put_part(txn, stream, &id_bytes(stream.last), value)?;
                while cap.is_some_and(|cap| stream.length > cap as u64) {
                    let Some((oldest, _)) = self.0.get_greater_than(txn, &stream.row(&[]))? else { break };
                    let oldest = oldest[Collection::PREFIX..].to_vec();
                    self.delete_part(txn, stream, &oldest)?;
                }
                Ok(Reply::Id(stream.last))
            }),
            Op::DeleteEntry(_, id) => change(STREAM, &|txn, stream| self.delete_part(txn, stream, &id_bytes(*id))),
            Op::TrimBefore(_, id) => change(STREAM, &|txn, stream| {
                stream.length -= self.delete_between(txn, &stream.row(&[]), &stream.row(&id_bytes(*id)))?;
                Ok(Reply::Nothing)
            }),
            Op::Set { value, expiry, .. } => {
                let before = self.clear(txn, row)?;
                let expiry = self.schedule(txn, row, before, expiry.map(|expiry| now + millis(expiry)))?;
                Ok(self.0.put(txn, row, &Head { kind: VALUE, expiry }.row(value)).map(|()| Reply::Nothing)?)
            }
            Op::Delete(_) => self.delete(txn, row).map(|()| Reply::Nothing),
            Op::Expire(_, expiry) => {
                if let Some((head, body)) = self.alive(txn, row, now)? {
                    let expiry = self.schedule(txn, row, head.expiry, Some(now + millis(*expiry)))?;
                    self.0.put(txn, row, &Head { expiry, ..head }.row(&body))?;
                }
                Ok(Reply::Nothing)
            }
            Op::Guarded { key, expected, then } => {
                let holds = self.value(txn, key, now)? == expected.as_deref();
                then.iter().filter(|_| holds).try_for_each(|op| self.write(txn, op, now).map(drop))?;
                Ok(Reply::Applied(holds))
            }
            _ => self.read(txn, op, now),
        }
    }

    /// A key's head and body. If it has expired, it is deleted instead.
    fn alive(self, txn: &mut RwTxn<'_>, row: &[u8], now: u64) -> Result<Option<(Head, Vec<u8>)>, Fault> {
        match self.0.get(txn, row)?.map(Head::read) {
            Some((head, body)) if head.is_alive(now) => Ok(Some((head, body.to_vec()))),
            Some(_) => self.delete(txn, row).map(|()| None),
            None => Ok(None),
        }
    }

    /// Deletes a key's parts, if it has any, and returns its expiry.
    fn clear(self, txn: &mut RwTxn<'_>, row: &[u8]) -> Result<Option<Expiry>, Fault> {
        let Some((head, body)) = self.0.get(txn, row)?.map(Head::read) else { return Ok(None) };
        if head.kind != VALUE {
            let collection = Collection::read(body);
            self.delete_between(txn, &collection.row(&[]), &collection.end())?;
        }
        Ok(head.expiry)
    }

    fn delete(self, txn: &mut RwTxn<'_>, row: &[u8]) -> Result<(), Fault> {
        let before = self.clear(txn, row)?;
        self.schedule(txn, row, before, None)?;
        Ok(self.0.delete(txn, row).map(drop)?)
    }

    fn delete_between(self, txn: &mut RwTxn<'_>, from: &[u8], to: &[u8]) -> Result<u64, Fault> {
        Ok(self.0.delete_range(txn, &(Included(from), Excluded(to)))? as u64)
    }

    /// Sees to it that a key which expires `at` some time is looked at by then.
    fn schedule(
        self,
        txn: &mut RwTxn<'_>,
        row: &[u8],
        before: Option<Expiry>,
        at: Option<u64>,
    ) -> Result<Option<Expiry>, Fault> {
        match (before, at) {
            (Some(Expiry { due, .. }), Some(at)) if due <= at => return Ok(Some(Expiry { at, due })),
            (Some(Expiry { due, .. }), _) => drop(self.0.delete(txn, &due_row(due, row))?),
            (None, _) => {}
        }
        Ok(at.map(|at| self.0.put(txn, &due_row(at, row), &[]).map(|()| Expiry { at, due: at })).transpose()?)
    }

    /// Changes a collection, which need not exist. As in Redis, an empty set or hash is no key, but a stream stays.
    fn change(
        self,
        txn: &mut RwTxn<'_>,
        row: &[u8],
        kind: u8,
        now: u64,
        change: &dyn Fn(&mut RwTxn<'_>, &mut Collection) -> Result<Reply, Fault>,
    ) -> Result<Reply, Fault> {
        let (head, mut collection) = match self.alive(txn, row, now)? {
            Some((head, body)) => head.expect(kind).map(|()| (head, Collection::read(&body)))?,
            None => {
                let serial = number(self.0.get(txn, b"n")?.unwrap_or_default(), 0) + 1;
                self.0.put(txn, b"n", &serial.to_be_bytes())?;
                (Head { kind, expiry: None }, Collection { serial, ..Collection::default() })
            }
        };
        let reply = change(txn, &mut collection)?;
        match collection.length == 0 && collection.last == EntryId::MIN {
            true => self.delete(txn, row)?,
            false => self.0.put(txn, row, &head.row(&collection.body()))?,
        }
        Ok(reply)
    }

    fn put_part(self, txn: &mut RwTxn<'_>, of: &mut Collection, part: &[u8], value: &[u8]) -> Result<Reply, Fault> {
        let row = of.row(part);
        of.length += u64::from(self.0.get(txn, &row)?.is_none());
        Ok(self.0.put(txn, &row, value).map(|()| Reply::Nothing)?)
    }

    fn delete_part(self, txn: &mut RwTxn<'_>, of: &mut Collection, part: &[u8]) -> Result<Reply, Fault> {
        of.length -= u64::from(self.0.delete(txn, &of.row(part))?);
        Ok(Reply::Nothing)
    }

    /// Looks at up to `most` keys whose time has come.
    pub(super) fn sweep(self, txn: &mut RwTxn<'_>, now: u64, most: usize) -> Result<(), Fault> {
        for _ in 0..most {
            let Some(due) = self.next_due(txn, now)? else { break };
            self.0.delete(txn, &due)?;
            let row = &due[9..];
            if let Some((head, body)) = self.alive(txn, row, now)? {
                let expiry = self.schedule(txn, row, None, head.expiry.map(|expiry| expiry.at))?;
                self.0.put(txn, row, &Head { expiry, ..head }.row(&body))?;
            }
        }
        Ok(())
    }
}

//! Streamed messages become events, by the same mapping and filters as the rows of a log.

use super::parser::Parser;
use super::{Account, Action, Actions, Events, NO_TIME, roles};
use crate::Result;
use crate::read::{Decoder, Origin, Record, Source};
use crate::storage::Input;

/// A longer name of an action without a weight is cut, as it is in reports.
const MAX_ACTION_BYTES: usize = 120;

pub struct MessageReader {
    parser: Parser,
    decoder: Decoder,
}

/// One streamed event, in terms that do not depend on the order of the settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival<'a> {
    pub record: &'a Record,
    pub user: &'a str,
    pub item: &'a str,
    /// As `weights` names it, or else as the message does. Empty for a plain row and for a rating.
    pub action: &'a str,
    pub is_undo: bool,
    pub is_rating: bool,
    pub time: Option<i64>,
    pub amount: f32,
    /// The hash of the event's own id.
    pub id: Option<u64>,
}

/// What a batch of messages gave.
pub struct Arrivals<'a> {
    actions: &'a Actions,
    blocks: Vec<(Events, Vec<Record>)>,
    pub rejects: Vec<(Record, String)>,
    pub account: Account,
}

impl MessageReader {
    pub fn for_broker(source: &Source, actions: &Actions) -> Result<MessageReader> {
        let parser = parser(source, &[], actions)?;
        Ok(MessageReader { decoder: Decoder::for_broker(source, &parser.wanted)?, parser })
    }

    /// For a file whose first whole lines are `start`, with the place of its first record. Nothing until it has one.
    pub fn for_file(
        source: &Source,
        actions: &Actions,
        file: &Input,
        start: &[u8],
    ) -> Result<Option<(MessageReader, usize)>> {
        let parser = parser(source, &[Origin::File(file.clone())], actions)?;
        let found = Decoder::for_file(source, &parser.wanted, &file.location.extension(), start)?;
        Ok(found.map(|(decoder, first)| (MessageReader { parser, decoder }, first)))
    }

    /// How much of some whole lines is whole records.
    pub fn whole(&self, text: &[u8]) -> usize {
        self.decoder.whole(text)
    }

    /// A message holds any number of records. One that cannot be read is among the rejects, and costs no other.
    pub fn read(&self, messages: &[&[u8]]) -> Result<Arrivals<'_>> {
        let (mut account, mut blocks, mut rejects) = (Account::default(), Vec::new(), Vec::new());
        let unread = self.decoder.read(messages, &self.parser.wanted, |rows, selection, records| {
            let (events, bad) = self.parser.parse(rows, selection, &mut account)?;
            rejects.extend(bad.into_iter().map(|reject| (records[reject.line as usize].clone(), reject.reason)));
            let records = events.lines.iter().map(|&(line, _)| records[line as usize].clone()).collect();
            account.used += events.users.len() as u64;
            blocks.push((events, records));
            Ok(())
        })?;
        account.read += unread.len() as u64;
        account.malformed += unread.len() as u64;
        rejects.extend(unread);
        rejects.sort_by_key(|(record, _)| (record.message, record.bytes.start));
        Ok(Arrivals { actions: &self.parser.actions, blocks, rejects, account })
    }
}

fn parser(source: &Source, origins: &[Origin], actions: &Actions) -> Result<Parser> {
    let mut parser = Parser::new(source, origins, &roles::LOG, actions)?;
    parser.streams = true;
    Ok(parser)
}

impl Arrivals<'_> {
    /// In the order in which they were sent.
    pub fn events(&self) -> Vec<Arrival<'_>> {
        let mut all = Vec::with_capacity(self.account.used as usize);
        for (block, records) in &self.blocks {
            let text = |span: crate::read::Span| std::str::from_utf8(&block.text[span.range()]).unwrap_or_default();
            all.extend(block.actions.iter().zip(records).enumerate().map(|(i, (&action, record))| {
                let (has_weight, spelled) = (action.index() != Action::UNKNOWN.index(), text(block.lines[i].1));
                let spelled = &spelled[..spelled.floor_char_boundary(MAX_ACTION_BYTES)];
                Arrival {
                    record,
                    user: text(block.users[i]),
                    item: text(block.items[i]),
                    action: if has_weight { self.actions.name(action) } else { spelled },
                    is_undo: action.is_undo(),
                    is_rating: action == Action::RATED,
                    time: Some(block.times[i]).filter(|&time| time != NO_TIME),
                    amount: block.amounts[i],
                    id: block.ids.get(i).copied().filter(|&id| id != 0),
                }
            }));
        }
        all.sort_by_key(|event| (event.record.message, event.record.bytes.start));
        all
    }
}

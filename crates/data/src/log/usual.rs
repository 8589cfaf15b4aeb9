//! Most rows are plain events. Those are read a column at a time, in short loops that the processor can overlap.

use super::names::Names;
use super::parser::Parser;
use super::roles::column::*;
use super::{Action, Events, NO_TIME};
use crate::MAX_ID_BYTES;
use crate::read::{Rows, Selection, Span};

impl Parser {
    /// An event for every row, and for each whether it is right. The other rows are for [`Parser::event`] to judge.
    pub(super) fn usual_events(
        &self,
        rows: &Rows,
        selection: &Selection,
        names: &mut Names<'_>,
    ) -> (Events, Vec<bool>) {
        let [users, items] = [USER, ITEM].map(|role| rows.columns[role].spans().unwrap_or_default());
        let header = [USER, ITEM].map(|role| selection.names[role].as_deref().unwrap_or_default().as_bytes());
        let initial = header[0].first().copied().unwrap_or_default();
        let has_ids = |(user, item): (&Span, &Span)| {
            let [a, b] = [user, item].map(|span| (span.end - span.start) as usize);
            let begins_like_header = rows.text.get(user.start as usize).is_some_and(|&first| first == initial);
            let is_like_header = (a == header[0].len()) & (b == header[1].len()) & begins_like_header;
            (a.wrapping_sub(1) < MAX_ID_BYTES) & (b.wrapping_sub(1) < MAX_ID_BYTES) & !is_like_header
        };
        let mut is_usual: Vec<bool> = users.iter().zip(items).map(has_ids).collect();
        for filter in &self.filters {
            is_usual
                .iter_mut()
                .enumerate()
                .for_each(|(row, is_usual)| *is_usual = *is_usual && filter.passes(rows, row));
        }

        let (count, is_rated) = (is_usual.len(), !rows.columns[RATING].is_absent());
        let action = if is_rated { Action::RATED } else { self.fixed.unwrap_or(Action::PLAIN) };
        let (mut times, mut actions, mut amounts) = (vec![NO_TIME; count], vec![action; count], vec![1.0; count]);
        if is_rated {
            fill(&mut amounts, &mut is_usual, |row| Some(self.rating(rows, row).ok()?? as f32));
        } else {
            if let Some(spans) = rows.columns[ACTION].spans() {
                let name = |row: usize| Some(spans[row]).filter(|name| !name.is_empty());
                fill(&mut actions, &mut is_usual, |row| names.meaning(&rows.text, name(row)?).1);
            }
            if !rows.columns[QUANTITY].is_absent() {
                let quantity = |row| self.quantity(rows, row, selection).ok().map(|quantity| quantity.unwrap_or(1.0));
                fill(&mut amounts, &mut is_usual, |row| quantity(row).filter(|&q| q > 0.0).map(|q| q as f32));
            }
        }
        if let Some(millis) = self.epoch_times(rows) {
            times = millis;
        } else if !rows.columns[TIME].is_absent() {
            fill(&mut times, &mut is_usual, |row| self.time(rows, row).ok());
        }
        (
            Events { users: users.to_vec(), items: items.to_vec(), times, actions, amounts, ..Events::default() },
            is_usual,
        )
    }
}

/// Reads one column of the rows that are usual so far. A row for which `read` gives nothing is so no longer.
#[inline(never)]
fn fill<T>(values: &mut [T], is_usual: &mut [bool], mut read: impl FnMut(usize) -> Option<T>) {
    for (row, (value, is_usual)) in values.iter_mut().zip(is_usual).enumerate() {
        if *is_usual {
            match read(row) {
                Some(found) => *value = found,
                None => *is_usual = false,
            }
        }
    }
}

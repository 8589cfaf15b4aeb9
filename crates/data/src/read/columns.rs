//! Which of a table's columns plays which role: as the settings say, or by its name.

use regex::bytes::Regex;

use super::{Cells, ColumnRef, Rows, Source, Span};
use crate::spelling::{plain, quoted, suggestion};
use crate::{Error, Result};

/// What a column is wanted as. Typed files keep numbers and times in their own form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Number,
    Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    /// An empty cell means the same as no such column, so few records of a JSON file may have the field.
    pub sparse: bool,
    /// The usual names, in plain spelling and separated by spaces, surest first.
    /// Two columns that match in the same entry are ambiguous.
    pub usual: &'static [&'static str],
}

impl Role {
    pub const fn new(name: &'static str, kind: Kind, usual: &'static [&'static str]) -> Role {
        Role { name, kind, required: false, sparse: false, usual }
    }

    pub const fn required(self) -> Role {
        Role { required: true, ..self }
    }

    pub const fn sparse(self) -> Role {
        Role { sparse: true, ..self }
    }

    /// The columns with the surest of the usual names. Of a nested field, the last two names or the last may match.
    fn guesses(&self, names: &[String]) -> Vec<usize> {
        let endings = |name: &String| {
            let parts: Vec<String> = name.split('.').map(plain).collect();
            [parts.len(), 2, 1].map(|count| parts[parts.len().saturating_sub(count)..].concat())
        };
        let names: Vec<[String; 3]> = names.iter().map(endings).collect();
        let found = |(usual, ending): (&&str, usize)| {
            let is_usual = |&column: &usize| usual.split(' ').any(|usual| usual == names[column][ending]);
            Some((0..names.len()).filter(is_usual).collect::<Vec<_>>()).filter(|found| !found.is_empty())
        };
        self.usual.iter().flat_map(|usual| [0, 1, 2].map(|ending| (usual, ending))).find_map(found).unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
enum Choice {
    Absent,
    Guess(Role),
    Given(ColumnRef),
}

#[derive(Clone, Debug)]
struct Slot {
    label: String,
    kind: Kind,
    choice: Choice,
    part: Option<Regex>,
}

/// The columns that a caller wants, in the order in which blocks will have them.
#[derive(Clone, Debug)]
pub struct Wanted {
    slots: Vec<Slot>,
    roles: Vec<Role>,
    /// The roles, in order, of a file that has no header and no settings, if its layout goes without saying.
    pub layout: &'static [&'static str],
    /// Also read every other column, as text, after the slots.
    pub others: bool,
}

/// What each wanted column is in one table.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub(super) picks: Vec<Option<usize>>,
    pub(super) kinds: Vec<Kind>,
    parts: Vec<Option<Regex>>,
    pub labels: Vec<String>,
    /// The table's name for each, if it has the column.
    pub names: Vec<Option<String>>,
    /// The file separates fields with semicolons, as where the comma is the decimal mark.
    pub semicolons: bool,
}

impl Wanted {
    pub fn new(source: &Source, roles: &[Role]) -> Result<Wanted> {
        let known = || roles.iter().map(|role| role.name);
        if let Some(typo) =
            source.columns.iter().flat_map(|given| given.keys()).find(|key| known().all(|role| role != *key))
        {
            let (hint, all) = (suggestion(typo, known()), known().collect::<Vec<_>>().join(", "));
            return Err(Error::Settings(format!("unknown role `{typo}` in `columns`{hint}; the roles are {all}")));
        }
        let mut wanted = Wanted { slots: Vec::new(), roles: roles.to_vec(), layout: &[], others: false };
        for role in roles {
            let slot = |choice| Slot { label: role.name.to_owned(), kind: role.kind, choice, part: None };
            match source.columns.as_ref().map(|given| given.get(role.name)) {
                None => wanted.slots.push(slot(Choice::Guess(*role))),
                Some(Some(column)) => drop(wanted.add(role.name, role.kind, column)?),
                Some(None) if role.required => {
                    return Err(Error::Settings(format!("`columns` must name the {}", role.name)));
                }
                Some(None) => wanted.slots.push(slot(Choice::Absent)),
            }
        }
        Ok(wanted)
    }

    /// Wants one more column, and returns its place in blocks.
    pub fn add(&mut self, label: &str, kind: Kind, column: &ColumnRef) -> Result<usize> {
        let (column, kind, pattern) = match column {
            ColumnRef::Part(part) => match (&part.column, &part.pattern, &part.parameter) {
                (ColumnRef::Part(_), ..) | (_, None, None) | (_, Some(_), Some(_)) => {
                    return Err(Error::Settings(format!(
                        "`{label}` needs a column and either `pattern` or `parameter`"
                    )));
                }
                (column, Some(pattern), _) => (column, Kind::Text, Some(pattern.clone())),
                (column, _, Some(name)) => {
                    let pattern = format!(r#"(?:^|[?&;\s"]){}=(?<{ESCAPED}>(?-u:[^&;#\s"])*)"#, regex::escape(name));
                    (column, Kind::Text, Some(pattern))
                }
            },
            column => (column, kind, None),
        };
        let part = pattern.map(|pattern| compile(&pattern)).transpose()?;
        self.slots.push(Slot { label: label.to_owned(), kind, choice: Choice::Given(column.clone()), part });
        Ok(self.slots.len() - 1)
    }

    /// Whether all the given columns are given by position, so that any row would pass for the header.
    pub(super) fn is_by_position(&self) -> bool {
        self.slots.iter().all(|slot| matches!(slot.choice, Choice::Absent | Choice::Given(ColumnRef::Position(_))))
    }

    pub(super) fn is_guessing(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot.choice, Choice::Guess(_)))
    }

    /// The role of a slot that is guessed, and so may yet turn up further into a JSON file.
    pub(super) fn guessed(&self, slot: usize) -> Option<Role> {
        match self.slots.get(slot)?.choice {
            Choice::Guess(role) if !role.usual.is_empty() => Some(role),
            _ => None,
        }
    }

    /// The columns that the settings give by name.
    pub(super) fn given_names(&self) -> impl Iterator<Item = &String> {
        self.slots.iter().filter_map(|slot| match &slot.choice {
            Choice::Given(ColumnRef::Name(name)) => Some(name),
            _ => None,
        })
    }

    /// How many roles have a usual name among these.
    pub(super) fn recognised(&self, names: &[String]) -> usize {
        self.roles.iter().filter(|role| !role.guesses(names).is_empty()).count()
    }

    pub(super) fn select(&self, names: &[String]) -> Result<Selection> {
        let mut selection = Selection::default();
        let mut add = |label: &str, kind, pick: Option<usize>, part| {
            selection.names.push(pick.map(|column| names[column].trim().to_owned()));
            selection.labels.push(label.to_owned());
            selection.picks.push(pick);
            selection.kinds.push(kind);
            selection.parts.push(part);
        };
        let mut taken = vec![false; names.len()];
        for slot in &self.slots {
            let pick = self.pick(slot, names, &taken)?;
            pick.into_iter().for_each(|column| taken[column] = true);
            add(&slot.label, slot.kind, pick, slot.part.clone());
        }
        for column in
            (0..names.len()).filter(|&column| self.others && !taken[column] && !names[column].trim().is_empty())
        {
            add(names[column].trim(), Kind::Text, Some(column), None);
        }
        Ok(selection)
    }

    fn pick(&self, slot: &Slot, names: &[String], taken: &[bool]) -> Result<Option<usize>> {
        let list = |names: &mut dyn Iterator<Item = &String>| names.take(30).map(quoted).collect::<Vec<_>>().join(", ");
        let label = &slot.label;
        let found = match &slot.choice {
            Choice::Absent => return Ok(None),
            Choice::Guess(role) => role.guesses(names).into_iter().filter(|&column| !taken[column]).collect(),
            Choice::Given(ColumnRef::Position(position)) => {
                Vec::from_iter((*position <= names.len()).then(|| position - 1))
            }
            Choice::Given(name) => {
                let matching =
                    |same: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&i| same(&names[i])).collect::<Vec<_>>();
                let (name, loose) = (name.to_string(), plain(&name.to_string()));
                Some(matching(&|other| other == name))
                    .filter(|exact| !exact.is_empty())
                    .unwrap_or_else(|| matching(&|other| plain(other) == loose))
            }
        };
        let problem = match (&found[..], &slot.choice) {
            ([column], _) => return Ok(Some(*column)),
            ([], Choice::Guess(role)) if !role.required => return Ok(None),
            ([], Choice::Given(column)) => {
                let hint = suggestion(&column.to_string(), names.iter().map(String::as_str));
                format!(
                    "there is no column `{column}`{hint} for the {label}; the columns are {}",
                    list(&mut names.iter())
                )
            }
            ([], _) => format!("no {label} column among {}: {NAME_THEM}", list(&mut names.iter())),
            (several, _) => {
                let several = list(&mut several.iter().map(|&column| &names[column]));
                format!("each of {several} may be the {label}: {NAME_THEM}")
            }
        };
        Err(Error::Settings(problem))
    }
}

const NAME_THEM: &str = "give it, and every other role that you need, in the settings' `columns`, as in \
                         `columns = { user = \"buyer\", item = 2, time = \"when\" }`";

/// The name of a group whose text is percent-encoded.
const ESCAPED: &str = "escaped";

pub(crate) fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|e| Error::Settings(format!("invalid `pattern`: {e}")))
}

impl Selection {
    /// Narrows the cells of the columns that are parts of others. A cell without the part becomes empty.
    pub(super) fn extract(&self, rows: &mut Rows) {
        for (column, part) in self.parts.iter().enumerate() {
            let Some(part) = part else { continue };
            let Cells::Text(mut spans) = std::mem::take(&mut rows.columns[column]) else { continue };
            let (mut groups, escaped) =
                (part.capture_locations(), part.capture_names().any(|name| name == Some(ESCAPED)));
            for span in &mut spans {
                let at = span.start as usize;
                let found = part.captures_read(&mut groups, &rows.text[span.range()]);
                let found = found.and_then(|_| (1..groups.len()).chain([0]).find_map(|group| groups.get(group)));
                *span = found.map_or(Span::default(), |(start, end)| (at + start..at + end).into());
                if escaped && rows.text[span.range()].contains(&b'%') {
                    let decoded: Vec<u8> = percent_encoding::percent_decode(&rows.text[span.range()]).collect();
                    if std::str::from_utf8(&decoded).is_ok() {
                        *span = rows.append(&decoded);
                    }
                }
            }
            rows.columns[column] = Cells::Text(spans);
        }
    }
}

//! The `keep` and `drop` conditions of a source.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use regex::bytes::Regex;

use crate::read::{Condition, Kind, Rows, Source, Wanted, compile, parse_number};
use crate::spelling::quoted;
use crate::{Error, Result};

pub(crate) struct Filter {
    /// What the report calls it.
    pub name: String,
    column: usize,
    keeps: bool,
    /// In lower case.
    values: HashSet<Vec<u8>>,
    pattern: Option<Regex>,
    networks: Vec<IpNet>,
    range: Option<(f64, f64)>,
    decimal: Option<char>,
}

impl Filter {
    /// The filters of a source, whose columns are added to `wanted`.
    pub fn all(source: &Source, wanted: &mut Wanted) -> Result<Vec<Filter>> {
        let conditions =
            source.keep.iter().map(|keep| (true, keep)).chain(source.drop.iter().map(|drop| (false, drop)));
        conditions.map(|(keeps, condition)| Filter::new(condition, keeps, source.decimal, wanted)).collect()
    }

    fn new(condition: &Condition, keeps: bool, decimal: Option<char>, wanted: &mut Wanted) -> Result<Filter> {
        let Condition { name, column, values, pattern, networks, min, max } = condition;
        let name = format!("filter {}", name.clone().unwrap_or_else(|| format!("on {column}")));
        let range = min.or(*max).map(|_| (min.unwrap_or(f64::MIN), max.unwrap_or(f64::MAX)));
        if values.is_empty() && pattern.is_none() && networks.is_empty() && range.is_none() {
            return Err(Error::Settings(format!("the {name} needs `values`, `pattern`, `networks`, `min` or `max`")));
        }
        let network = |text: &String| {
            let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed.map_err(|_| Error::Settings(format!("{} in `networks` is not an address or a range", quoted(text))))
        };
        Ok(Filter {
            column: wanted.add(&name, Kind::Text, column)?,
            name,
            keeps,
            values: values.iter().map(|value| value.to_string().trim().to_lowercase().into_bytes()).collect(),
            pattern: pattern.as_deref().map(compile).transpose()?,
            networks: networks.iter().map(network).collect::<Result<_>>()?,
            range,
            decimal,
        })
    }

    pub fn passes(&self, rows: &Rows, row: usize) -> bool {
        let cell = rows.str(self.column, row).trim();
        let is_listed =
            || self.values.contains(cell.as_bytes()) || self.values.contains(cell.to_lowercase().as_bytes());
        let in_networks = || {
            // A forwarded-for list starts with the client.
            let address = cell.split(',').next().and_then(|first| first.trim().parse::<IpAddr>().ok());
            address.is_some_and(|address| self.networks.iter().any(|network| network.contains(&address.to_canonical())))
        };
        let in_range =
            |(min, max)| matches!(parse_number(cell.as_bytes(), self.decimal), Ok(Some(x)) if min <= x && x <= max);
        let meets = (!self.values.is_empty() && is_listed())
            || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(cell.as_bytes()))
            || (!self.networks.is_empty() && in_networks())
            || self.range.is_some_and(in_range);
        meets == self.keeps
    }
}

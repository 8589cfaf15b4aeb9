//! The tracking token of a listed item: its source's letter, a check, and the time of its page if it had one.
//!
//! The check ties it to the user, the item and the experiment, so a token that strays counts for nothing. It is no secret.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::listing::Origin;

const CHECK_DIGITS: usize = 12;

/// Makes and reads the tokens of one user.
#[derive(Clone, Copy)]
pub struct Mint(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub origin: Origin,
    /// The time of the page, or 0 for a list that was not recorded.
    pub page: i64,
    pub check: u64,
}

impl Mint {
    /// `experiment` is a fingerprint, or 0.
    pub fn new(user: &str, experiment: u64) -> Mint {
        Mint(xxh3_64_with_seed(user.as_bytes(), experiment))
    }

    fn check(self, item: &str, origin: Origin, page: i64) -> u64 {
        xxh3_64_with_seed(item.as_bytes(), self.0 ^ ((page as u64) << 8 | u64::from(origin.0)))
            >> (64 - 4 * CHECK_DIGITS)
    }

    pub fn make(self, item: &str, origin: Origin, page: i64) -> String {
        // Every listed item gets one, and `format!` would cost more than the rest of its entry.
        let hex = |number: u64, digits: usize| {
            (0..digits).rev().map(move |place| char::from(b"0123456789abcdef"[(number >> (4 * place)) as usize & 15]))
        };
        let mut token = String::with_capacity(32);
        token.push(origin.0.into());
        token.extend(hex(self.check(item, origin, page), CHECK_DIGITS));
        token.extend(hex(page as u64, (64 - page.leading_zeros() as usize).div_ceil(4)));
        token
    }

    pub fn read(self, item: &str, token: &str) -> Option<Token> {
        let (check, page) = token.get(1..)?.split_at_checked(CHECK_DIGITS)?;
        let page = if page.is_empty() { 0 } else { i64::from_str_radix(page, 16).ok()? };
        let (origin, check) = (Origin(token.as_bytes()[0]), u64::from_str_radix(check, 16).ok()?);
        (check == self.check(item, origin, page)).then_some(Token { origin, page, check })
    }
}

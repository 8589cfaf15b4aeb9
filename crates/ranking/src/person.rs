//! Someone as the ranking sees them.

/// A person's dealings with one item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Visit {
    pub item: u32,
    pub rating: f32,
    /// Days since the latest event, and since the first.
    pub age: f32,
    pub first_age: f32,
    /// They have said so, whatever else they did with it.
    pub is_disliked: bool,
    /// Until this time the item is in none of their lists.
    pub seen_until: i64,
}

impl Visit {
    pub(crate) fn is_liked(&self) -> bool {
        self.rating > 0.0 && !self.is_disliked
    }
}

#[derive(Clone, Debug, Default)]
pub struct Person {
    /// By item.
    pub(crate) visits: Vec<Visit>,
    pub segment: Option<String>,
    /// What they come back to, if they are a frequent visitor.
    pub frequent: Option<Vec<u32>>,
    /// The item of their latest event since the generation was made.
    pub(crate) touched: Option<u32>,
    /// Days between their latest event that the generation has and its as-of time, if they have come back since.
    pub(crate) absence: Option<f32>,
    /// The time by which seen items return, if it is not that of the request.
    pub(crate) clock: Option<i64>,
}

impl Person {
    /// A newcomer.
    pub fn of_segment(name: &str) -> Person {
        Person { segment: Some(name.to_owned()), ..Person::default() }
    }

    pub fn visits(&self) -> &[Visit] {
        &self.visits
    }

    pub(crate) fn visit(&self, item: u32) -> Option<&Visit> {
        self.visits.binary_search_by_key(&item, |visit| visit.item).ok().map(|at| &self.visits[at])
    }

    pub fn touched(&self) -> Option<u32> {
        self.touched
    }

    /// The items that they have seen or dislike, at the time `now`.
    pub fn barred(&self, now: i64) -> impl Iterator<Item = u32> {
        let now = self.clock.unwrap_or(now);
        self.visits.iter().filter(move |visit| now < visit.seen_until).map(|visit| visit.item)
    }

    pub fn disliked(&self) -> impl Iterator<Item = u32> {
        self.visits.iter().filter(|visit| visit.is_disliked).map(|visit| visit.item)
    }

    /// Up to `most` of the visits to items that they like, the latest first.
    pub(crate) fn latest(&self, most: usize) -> Vec<Visit> {
        let mut liked: Vec<Visit> = self.visits.iter().filter(|visit| visit.is_liked()).copied().collect();
        // Ages are not negative, so their bits are in their order.
        let order = |visit: &Visit| u64::from(visit.age.to_bits()) << 32 | u64::from(!visit.rating.to_bits());
        liked.sort_unstable_by_key(|visit| (order(visit), visit.item));
        liked.truncate(most);
        liked
    }
}

//! Lists on demand. What the batch commands lay out for each job is kept here from one call to the next.

use std::sync::{Arc, OnceLock};

use recoflow_als::{Catalog, Csr, Factors, FoldIn};
use recoflow_data::Ids;
use recoflow_engine::Model;
use recoflow_engine::lists::eligible;
use recoflow_pipeline::{Context, Result, Settings};

/// Users whose lists are made between two looks at Ctrl-C.
const BATCH: usize = 4096;

#[derive(Clone, Copy)]
pub enum Side {
    Users,
    Items,
}

/// How long a list is, and what may be in it.
pub struct Wish {
    pub top: usize,
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

struct Candidates {
    /// In the order that breaks ties.
    rows: Vec<u32>,
    catalog: Catalog,
}

pub struct Recommender {
    pub model: Model,
    pub threads: Option<usize>,
    items: OnceLock<Candidates>,
    /// For each side, its rows at length one.
    directions: [OnceLock<(Factors, Candidates)>; 2],
    fold_in: OnceLock<FoldIn<'static>>,
}

impl Recommender {
    pub fn new(model: Model, threads: Option<usize>) -> Recommender {
        Recommender { model, threads, items: OnceLock::new(), directions: Default::default(), fold_in: OnceLock::new() }
    }

    pub fn side(&self, side: Side) -> (&Ids, &Factors) {
        match side {
            Side::Users => (&self.model.ratings.users, &self.model.users),
            Side::Items => (&self.model.ratings.items, &self.model.items),
        }
    }

    pub fn settings(&self) -> Settings {
        Settings { threads: self.threads, ..Settings::default() }
    }

    /// Rayon's global threads would not survive a fork, so whatever may use several gets its own.
    fn on_threads<T: Send>(&self, threads: Option<usize>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        Context::new(Settings { threads, ..Settings::default() }, Arc::default())?.alone(|_| work())
    }

    fn kept<'a, T: Send>(&self, cell: &'a OnceLock<T>, make: impl FnOnce() -> Result<T> + Send) -> Result<&'a T> {
        match cell.get() {
            Some(kept) => Ok(kept),
            None => self.on_threads(self.threads, make).map(|made| cell.get_or_init(|| made)),
        }
    }

    fn candidates(&self, factors: &Factors, rows: Vec<u32>) -> Candidates {
        Candidates { catalog: Catalog::new(self.model.params.isa, factors, rows.clone()), rows }
    }

    fn items(&self) -> Result<&Candidates> {
        self.kept(&self.items, || Ok(self.candidates(&self.model.items, self.model.ratings.items.tie_order())))
    }

    pub fn fold_in(&self) -> Result<&FoldIn<'static>> {
        self.kept(&self.fold_in, || Ok(FoldIn::owning(&self.model.params, self.model.items.clone())?))
    }

    pub fn recommend(&self, user: usize, wish: &Wish) -> Result<Csr> {
        let seen = self.model.ratings.matrix.row(user).columns;
        self.list(self.side(Side::Items), self.items()?, (&self.model.users, user), seen, wish)
    }

    /// The list of someone with these ratings, whose columns rise.
    pub fn recommend_from(&self, ratings: &Csr, wish: &Wish) -> Result<Csr> {
        let user = self.fold_in()?.solve(ratings)?;
        self.list(self.side(Side::Items), self.items()?, (&user, 0), ratings.columns(), wish)
    }

    pub fn similar(&self, side: Side, row: usize, wish: &Wish) -> Result<Csr> {
        let (ids, factors) = self.side(side);
        // A zero vector has no direction, and so is like nothing.
        let has_direction = |row: usize| factors.norm(row) > 0.0;
        let (unit, candidates) = self.kept(&self.directions[side as usize], || {
            let (unit, mut rows) = (factors.normalized(), ids.tie_order());
            rows.retain(|&row| has_direction(row as usize));
            let Candidates { rows, catalog } = self.candidates(&unit, rows);
            Ok((unit, Candidates { rows, catalog: catalog.sketched() }))
        })?;
        if !has_direction(row) {
            return Ok(Csr::from_rows([[]]));
        }
        self.list((ids, unit), candidates, (unit, row), &[row as u32], wish)
    }

    /// One list. Unless the wish narrows the candidates, it is made on the caller's thread.
    fn list(
        &self,
        (ids, factors): (&Ids, &Factors),
        candidates: &Candidates,
        (queries, query): (&Factors, usize),
        excluded: &[u32],
        wish: &Wish,
    ) -> Result<Csr> {
        let denied = wish.deny.iter().filter_map(|id| ids.find(id)).map(|row| row as u32);
        let excluded = Vec::from_iter(excluded.iter().copied().chain(denied));
        let top = |catalog: &Catalog| Ok(catalog.top(queries, &[query as u32], |_| &excluded, wish.top));
        let Some(allow) = &wish.allow else { return top(&candidates.catalog) };
        let allowed = eligible(ids, candidates.rows.clone(), Some(allow), &[]);
        self.on_threads(Some(1), || top(&Catalog::new(self.model.params.isa, factors, allowed)))
    }

    /// A list for each of `users`, in their order.
    pub fn recommend_all(&self, context: &Context, users: &[u32], wish: &Wish) -> Result<Csr> {
        let Model { params, ratings, .. } = &self.model;
        context.alone(|team| {
            let rows = eligible(&ratings.items, ratings.items.tie_order(), wish.allow.as_deref(), &wish.deny);
            let catalog = Catalog::new(params.isa, &self.model.items, rows);
            let batch = |users| {
                team.progress.advance(0)?;
                Ok(catalog.top(&self.model.users, users, |user| ratings.matrix.row(user).columns, wish.top))
            };
            users.chunks(BATCH).map(batch).collect::<Result<_>>().map(Csr::concat)
        })
    }
}

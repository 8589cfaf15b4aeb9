//! Any number of workers, under any budget, trains the same bits as one.

#[allow(dead_code)]
mod random;

use std::ops::ControlFlow;
use std::sync::{Barrier, Mutex};

use bytemuck::Pod;
use fastrand::Rng;
use recoflow_als::*;

/// Workers that are threads, and leave their blocks on a shared table.
struct Threads<'a> {
    index: usize,
    table: &'a Mutex<Vec<Vec<Vec<u8>>>>,
    barrier: &'a Barrier,
    count: usize,
}

impl Peers for Threads<'_> {
    fn index(&self) -> usize {
        self.index
    }

    fn count(&self) -> usize {
        self.count
    }

    fn exchange<T: Pod + Send>(&self, outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>, Error> {
        self.table.lock().unwrap()[self.index] =
            outgoing.iter().map(|block| bytemuck::cast_slice(block).to_vec()).collect();
        self.barrier.wait();
        let incoming =
            self.table.lock().unwrap().iter().map(|from| bytemuck::pod_collect_to_vec(&from[self.index])).collect();
        self.barrier.wait();
        Ok(incoming)
    }
}

/// The factors, the loss and the waves.
fn train(
    params: &Params,
    ratings: &Csr,
    items: usize,
    count: usize,
    fetch_budget: usize,
) -> (Factors, Factors, f64, usize) {
    let (table, barrier) = (&Mutex::new(vec![Vec::new(); count]), &Barrier::new(count));
    let (users, items) = (&Shards::even(ratings.rows()), &Shards::from_sizes([items / 2, 0, 1, items - items / 2 - 1]));
    let work = move |index| {
        let peers = Threads { index, table, barrier, count };
        let own = users.own(&peers);
        let ratings = &Csr::from_rows(own.clone().map(|user| ratings.row(user).iter()));
        let start = (
            start_values(params, own.len(), |user| (own.start + user) as u64),
            Factors::zeros(items.own(&peers).len(), params.rank),
        );
        let mut trainer =
            Trainer::new(&peers, params, Problem { ratings, users, items, fetch_budget }, start.0, start.1).unwrap();
        trainer.run(0, |_, _| Ok::<_, Error>(ControlFlow::Continue(()))).unwrap();
        let (loss, waves, (users, items)) = (trainer.loss().unwrap(), trainer.waves(), trainer.finish());
        (users, items, loss, waves)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        let join = |mut all: (Factors, Factors, f64, usize), next: (Factors, Factors, f64, usize)| {
            all.0.append(&next.0);
            all.1.append(&next.1);
            all
        };
        threads.into_iter().map(|thread| thread.join().unwrap()).reduce(join).unwrap()
    })
}

#[test]
fn workers_and_waves_change_no_bit() {
    // Everyone has item 0, which makes it a long row.
    let some = random::ratings(&mut Rng::with_seed(1), 300, 99);
    let row = |user: usize| {
        [(0, 1.0)]
            .into_iter()
            .chain(some.row(user % 300).iter().take(user % 7).map(|(item, rating)| (item + 1, rating)))
    };
    let ratings = Csr::from_rows((0..34_000).map(row));
    for solver in [Solver::Cg, Solver::Exact, Solver::Nonnegative] {
        let params = Params { solver, rank: 9, iterations: 2, ..Params::default() };
        let (users, items, loss, _) = train(&params, &ratings, 100, 1, usize::MAX);
        for (count, budget) in [(2, usize::MAX), (3, 1 << 18), (5, 1 << 19)] {
            let found = train(&params, &ratings, 100, count, budget);
            assert!(found.0 == users && found.1 == items, "{solver:?} on {count} workers");
            assert!((found.2 - loss).abs() < 1e-9 * loss);
            assert_eq!(found.3 > 2, budget < usize::MAX);
        }
    }
}

//! Making things in parallel and taking them in order, with few in memory at a time and no thread that waits.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rayon::ScopeFifo;

use crate::lock;

/// Calls `take` with `make(0)`, `make(1)` and so on, until either fails.
pub(crate) fn in_order<T: Send, E: Send>(
    count: usize,
    make: impl Fn(usize) -> Result<T, E> + Sync,
    mut take: impl FnMut(T) -> Result<(), E> + Send,
) -> Result<(), E> {
    let queue = Mutex::new(Queue { ready: BTreeMap::new(), next: 0, outcome: Ok(()) });
    let line =
        Line { count, window: 4 * rayon::current_num_threads(), make: &make, take: Mutex::new(&mut take), queue };
    rayon::scope_fifo(|scope| (0..line.window).for_each(|i| line.start(scope, i)));
    std::mem::replace(&mut lock(&line.queue).outcome, Ok(()))
}

type Take<'a, T, E> = &'a mut (dyn FnMut(T) -> Result<(), E> + Send);

struct Line<'a, T, E> {
    count: usize,
    window: usize,
    make: &'a (dyn Fn(usize) -> Result<T, E> + Sync),
    take: Mutex<Take<'a, T, E>>,
    queue: Mutex<Queue<T, E>>,
}

struct Queue<T, E> {
    ready: BTreeMap<usize, Result<T, E>>,
    /// Moves on only once its thing is taken, so one thread takes at a time.
    next: usize,
    outcome: Result<(), E>,
}

impl<T: Send, E: Send> Line<'_, T, E> {
    fn start<'scope>(&'scope self, scope: &ScopeFifo<'scope>, i: usize) {
        if i < self.count {
            scope.spawn_fifo(move |scope| self.work(scope, i));
        }
    }

    /// Whoever makes the thing that is due takes it, and all after it that are ready.
    fn work<'scope>(&'scope self, scope: &ScopeFifo<'scope>, i: usize) {
        let made = (self.make)(i);
        let mut queue = lock(&self.queue);
        queue.ready.insert(i, made);
        while let due = queue.next
            && let Some(made) = queue.ready.remove(&due)
        {
            drop(queue);
            let outcome = made.and_then(|made| lock(&self.take)(made));
            queue = lock(&self.queue);
            if outcome.is_err() {
                queue.outcome = outcome;
                return;
            }
            queue.next += 1;
            self.start(scope, due + self.window);
        }
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn all_before_the_first_failure_are_taken_in_order() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
        for (count, failing) in [(0, 9), (3, 9), (2000, 2000), (2000, 0), (2000, 1234)] {
            // The work is uneven, and parallel in itself.
            let make = |i: usize| {
                std::hint::black_box((0..i * 7919 % 3000).into_par_iter().sum::<usize>());
                if i < failing { Ok(i) } else { Err(i) }
            };
            let mut taken = Vec::new();
            let take = |i| {
                taken.push(i);
                Ok(())
            };
            assert_eq!(pool.install(|| in_order(count, make, take)).err(), (failing < count).then_some(failing));
            assert_eq!(taken, Vec::from_iter(0..count.min(failing)));
        }
    }
}

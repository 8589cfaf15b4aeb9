//! The way in for threads that are not async.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Drives the connections and timers of all who wait. A process that was forked, as Python's are, needs its own.
fn runtime() -> &'static Runtime {
    static SHARED: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let (process, mut shared) = (std::process::id(), recoflow_data::lock(&SHARED));
    shared.take_if(|(owner, _)| *owner != process);
    let start = || {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("store").enable_all().build();
        (process, &*Box::leak(Box::new(runtime.expect("the system should allow one more thread"))))
    };
    shared.get_or_insert_with(start).1
}

/// Starts a call that its caller will wait for later.
pub(crate) fn start<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    runtime().spawn(call)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks until a call to the store has ended. Unlike tokio's `block_on`, it works on a runtime's threads too.
pub fn wait<T>(call: impl Future<Output = T>) -> T {
    let _entered = runtime().enter();
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut call = std::pin::pin!(tokio::task::unconstrained(call));
    loop {
        match call.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => std::thread::park(),
        }
    }
}

//! What the host has, and handing back what a stage no longer needs.

/// The memory of this host, or of this container if that is less.
pub(crate) fn host_memory() -> usize {
    let number_in =
        |file: &str| std::fs::read_to_string(file).ok()?.split_whitespace().find_map(|word| word.parse::<usize>().ok());
    let limits = [number_in("/proc/meminfo").map(|kilobytes| kilobytes * 1024), number_in("/sys/fs/cgroup/memory.max")];
    limits.into_iter().flatten().min().unwrap_or(8 << 30)
}

/// After fewer events or ratings than this, there is too little to hand back to be worth taking it again.
const FEW_ROWS: usize = 1 << 21;

/// The allocator keeps freed memory for a second, by which time the next stage has taken its own on top of it.
/// Each thread of the current pool must let go of its share.
pub(crate) fn give_back(rows: usize) {
    if rows >= FEW_ROWS {
        rayon::broadcast(|_| mimalloc::collect(true));
    }
}

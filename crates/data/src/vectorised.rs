//! Plain loops, compiled for the widest instructions that the processor has. Results do not depend on which.

use bytemuck::Zeroable;

/// Whatever `work` calls must be `#[inline(always)]`, or it is compiled without those instructions.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// `from`, mapped by a function without branches.
#[inline(always)]
pub(crate) fn mapped<A, B: Zeroable>(from: &[A], map: impl Fn(&A) -> B) -> Vec<B> {
    let mut to = bytemuck::zeroed_vec(from.len());
    let into = &mut to[..];
    vectorised(
        #[inline(always)]
        move || map_into(from, into, map),
    );
    to
}

/// As arguments the two slices are known not to overlap.
#[inline(always)]
fn map_into<A, B>(from: &[A], to: &mut [B], map: impl Fn(&A) -> B) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = map(from);
    }
}

/// Asks for the memory at any address to be brought into the cache.
#[inline(always)]
pub fn prefetch<T>(_at: *const T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_at.cast());
    }
}

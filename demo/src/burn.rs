//! Work that is measured in CPU time, so that it costs the same under a limit on any machine.

use std::{hint::black_box, time::Duration};

use nix::time::ClockId;

use crate::pi;

/// Few enough to take well under a millisecond.
const DIGITS_PER_TURN: usize = 20;

/// Computes until this thread has had `cpu_time` on a core.
pub(crate) fn burn(cpu_time: Duration) -> nix::Result<()> {
    let used = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let before = used()?;
    while used()?.saturating_sub(before) < cpu_time {
        black_box(pi::digits(black_box(DIGITS_PER_TURN)));
    }
    Ok(())
}

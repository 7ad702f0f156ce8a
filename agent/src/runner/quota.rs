//! Which replicas to start and to drain, to meet a quota.

use std::cmp::Reverse;

use common::message::ReplicaState;

/// A replica that counts against the quota.
pub(super) struct Member {
    pub(super) state: ReplicaState,
    /// The requests and streams that are open on it.
    pub(super) open: u32,
    /// To be replaced: it runs an older release, or is faulty.
    pub(super) is_outdated: bool,
    pub(super) is_faulty: bool,
    /// Started to replace another, and not yet shown to serve.
    pub(super) is_on_trial: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct QuotaPlan {
    pub(super) start: usize,
    pub(super) drain: Vec<usize>,
}

/// `members` are oldest first. Outdated ones are replaced one at a time: a replica is started
/// beyond the quota, and an outdated one drains once that has passed its trial.
pub(super) fn plan(members: &[Member], quota: usize) -> QuotaPlan {
    let mut first_to_go: Vec<_> = (0..members.len()).collect();
    first_to_go.sort_by_key(|index| {
        let Member { state, open, is_faulty, is_on_trial, .. } = members[*index];
        let (has_started, is_ready) =
            (state != ReplicaState::Starting, state == ReplicaState::Ready);
        (has_started, is_ready, !is_faulty, !is_on_trial, open, Reverse(*index))
    });
    let (outdated, current): (Vec<_>, Vec<_>) =
        first_to_go.into_iter().partition(|index| members[*index].is_outdated);
    let is_proven = |member: &Member| member.state == ReplicaState::Ready && !member.is_on_trial;
    let ready = current.iter().filter(|index| is_proven(&members[**index])).count();
    let outdated_kept = outdated.len().min(quota.saturating_sub(ready));
    let current_wanted = quota - outdated_kept.saturating_sub(1);
    let surplus = &current[..current.len().saturating_sub(current_wanted)];
    QuotaPlan {
        start: current_wanted.saturating_sub(current.len()),
        drain: [&outdated[..outdated.len() - outdated_kept], surplus].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::{ReplicaState::*, *};

    fn member(state: ReplicaState, open: u32, is_outdated: bool) -> Member {
        Member { state, open, is_outdated, is_faulty: false, is_on_trial: false }
    }

    #[test]
    fn scale_in_takes_the_newest_starting_then_the_unready_then_the_least_busy() {
        let members = [(Ready, 1), (Ready, 3), (Unready, 2), (Starting, 0), (Starting, 0)]
            .map(|(state, open)| member(state, open, false));
        assert_eq!(plan(&members, 1), QuotaPlan { start: 0, drain: vec![4, 3, 2, 0] });
        assert_eq!(plan(&members, 7), QuotaPlan { start: 2, drain: vec![] });
    }

    #[test]
    fn an_outdated_replica_stays_until_its_replacement_is_proven() {
        let mut members = vec![member(Ready, 0, true), member(Ready, 1, true)];
        assert_eq!(plan(&members, 2), QuotaPlan { start: 1, drain: vec![] });
        members.push(member(Starting, 0, false));
        assert_eq!(plan(&members, 2), QuotaPlan { start: 0, drain: vec![] });
        (members[2].state, members[2].is_on_trial) = (Ready, true);
        assert_eq!(plan(&members, 2), QuotaPlan { start: 0, drain: vec![] });
        members[2].is_on_trial = false;
        assert_eq!(plan(&members, 2), QuotaPlan { start: 1, drain: vec![0] });
    }
}

//! Requests that slow each other down, because they share cores or are streams.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Finished, Pool, due::Due, lesser, replica::Job, terms::FirstByte, tournament::Tournament,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Sharing {
    /// By replica.
    cores: Vec<SharedCores>,
    /// The next end of each replica, whose index is its seat.
    ends: Tournament,
    /// By job, while it has a slot. Empty unless answers are streams.
    streams: Vec<Stream>,
    first_bytes: Vec<FirstByte>,
    /// On one replica, since the streams were last taken.
    most_flowing: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stream {
    first_byte_at_s: f64,
    /// The most that its replica has had working beside it, itself included.
    most_working: u32,
}

impl Sharing {
    #[inline(always)]
    pub(super) fn first_end(&self) -> Due {
        self.ends.first()
    }

    #[inline(always)]
    pub(super) fn stream(&self, job_index: u32) -> Option<Stream> {
        self.streams.get(job_index as usize).copied()
    }
}

impl Pool {
    /// The first bytes that have been sent since the last call, and the most streams that one replica has had.
    pub(crate) fn take_streams(&mut self) -> (Vec<FirstByte>, u32) {
        let Some(sharing) = &mut self.sharing else { return (Vec::new(), 0) };
        let sent = sharing.first_bytes.extract_if(.., |byte| byte.at_s <= self.now_s).collect();
        let flowing = self.replicas.iter().map(|replica| replica.working).max().unwrap_or(0);
        (sent, std::mem::replace(&mut sharing.most_flowing, flowing))
    }

    /// Adds a job and its work to those of a replica or, with `None`, removes the one that is due.
    #[inline(never)]
    pub(super) fn share(&mut self, replica: u32, added: Option<(u32, f64)>) {
        let Some(sharing) = &mut self.sharing else { return };
        if sharing.cores.len() < self.replicas.len() {
            sharing.cores.resize_with(self.replicas.len(), SharedCores::default);
        }
        let cores = &mut sharing.cores[replica as usize];
        sharing.ends.set(replica, cores.change(self.now_s, |n| self.model.speed(n), added));
        if let (Some(pace), Some((job_index, work_s))) = (self.model.pace, added) {
            self.begin_stream(job_index, self.now_s + pace.first_byte_s.min(work_s));
        }
    }

    #[inline(never)]
    fn begin_stream(&mut self, job_index: u32, at_s: f64) {
        let job = self.jobs[job_index as usize];
        let working = self.replicas[job.replica as usize].working;
        let stream = Stream { first_byte_at_s: at_s, most_working: working };
        let answer = self.stream_outcome(&job, stream, at_s);
        let Some(sharing) = &mut self.sharing else { return };
        sharing.streams.resize(sharing.streams.len().max(job_index as usize + 1), stream);
        sharing.streams[job_index as usize] = stream;
        for other in sharing.cores[job.replica as usize].jobs() {
            let most = &mut sharing.streams[other as usize].most_working;
            *most = working.max(*most);
        }
        sharing.most_flowing = sharing.most_flowing.max(working);
        sharing.first_bytes.push(FirstByte { at_s, answer });
    }

    pub(super) fn stream_outcome(&self, job: &Job, stream: Stream, end_s: f64) -> Finished {
        let answered_s = lesser(stream.first_byte_at_s, end_s);
        Finished {
            served_s: end_s - job.dispatched_s,
            flowed_s: end_s - answered_s,
            longest_gap_s: self.model.gap_s(stream.most_working),
            ..self.outcome(job, answered_s)
        }
    }
}

/// The jobs of one replica. They all progress alike, so one virtual clock serves them all.
#[derive(Clone, Debug, Default)]
struct SharedCores {
    work_done_s: f64,
    updated_s: f64,
    ends: BinaryHeap<Reverse<Due>>,
}

impl SharedCores {
    fn jobs(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().map(|end| end.0.job())
    }

    /// Adds a job or, with `None`, removes the one that is due; then returns the next end.
    /// `speed` is each job's, by how many there are.
    #[inline]
    fn change(
        &mut self,
        now_s: f64,
        speed: impl Fn(u32) -> f64,
        added: Option<(u32, f64)>,
    ) -> Option<Due> {
        self.work_done_s += (now_s - self.updated_s) * speed(self.ends.len() as u32);
        self.updated_s = now_s;
        match added {
            Some((job, work_s)) => {
                self.ends.push(Reverse(Due::new(self.work_done_s + work_s, job)))
            }
            None => drop(self.ends.pop()),
        }
        let in_real_time = |Reverse(end): &Reverse<Due>| {
            Due::new(
                now_s + (end.time_s() - self.work_done_s).max(0.0) / speed(self.ends.len() as u32),
                end.job(),
            )
        };
        self.ends.peek().map(in_real_time)
    }
}

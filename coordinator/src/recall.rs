//! The thread that reads from the history what services need of it, so that the main loop never waits for the disk.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
    mpsc as blocking,
};

use common::{message::JudgedDigest, process};
use formats::history::{
    EventKind, HistoryEvent, LEAST_SECONDS_KEPT_S, PeriodTotals, SAME_SECOND_S,
};
use tokio::sync::mpsc;

use crate::{
    account::{Account, Terms},
    history::History,
    key::ServiceKey,
};

/// Running figures cover this many minutes.
pub(crate) const MINUTES_KEPT: usize = 60;
const _: () = assert!(60.0 * MINUTES_KEPT as f64 <= LEAST_SECONDS_KEPT_S);
const LAST_SCALE_SPAN_S: f64 = 7.0 * 86_400.0;
/// After a start, every service asks within a second.
const QUEUE_QUESTIONS: usize = 32_768;
const QUEUE_ANSWERS: usize = 256;

/// A decision on its way into the history.
pub(crate) struct DatedDigest {
    pub(crate) unix_s: f64,
    /// Whether its count was applied.
    pub(crate) writes: bool,
    pub(crate) judged: JudgedDigest,
}

pub(crate) enum Question {
    Past(Option<Terms>),
    /// Which of these does the history lack? After a kill, it has more than the state file knew of.
    Unstored(Vec<DatedDigest>),
}

pub(crate) enum Answer {
    Past(Box<Past>),
    Unstored(Vec<DatedDigest>),
}

/// What a service's running figures begin with. What cannot be read counts as not seen.
pub(crate) struct Past {
    pub(crate) terms: Option<Terms>,
    pub(crate) account: Option<Account>,
    pub(crate) minutes: Vec<PeriodTotals>,
    pub(crate) last_scale: Option<HistoryEvent>,
}

pub(crate) struct Recalled {
    pub(crate) key: ServiceKey,
    pub(crate) answer: Answer,
}

pub(crate) struct Recall {
    questions: blocking::SyncSender<(ServiceKey, Question)>,
    unanswered: Arc<AtomicUsize>,
}

impl Recall {
    /// Questions are answered in the order in which they were asked.
    pub(crate) fn spawn(history: History) -> (Self, mpsc::Receiver<Recalled>) {
        let (questions, queued) = blocking::sync_channel(QUEUE_QUESTIONS);
        let (sender, answers) = mpsc::channel(QUEUE_ANSWERS);
        let recall = Self { questions, unanswered: Arc::default() };
        let unanswered = recall.unanswered.clone();
        std::thread::spawn(move || {
            for (key, question) in queued {
                let answer = match question {
                    Question::Past(terms) => Answer::Past(Box::new(past(&history, &key, terms))),
                    Question::Unstored(all) => Answer::Unstored(unstored(&history, &key, all)),
                };
                if sender.blocking_send(Recalled { key, answer }).is_err() {
                    break;
                }
                unanswered.fetch_sub(1, SeqCst);
            }
        });
        (recall, answers)
    }

    /// False if too many questions are waiting.
    pub(crate) fn ask(&self, key: &ServiceKey, question: Question) -> bool {
        self.unanswered.fetch_add(1, SeqCst);
        let is_queued = self.questions.try_send((key.clone(), question)).is_ok();
        self.unanswered.fetch_sub((!is_queued).into(), SeqCst);
        is_queued
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.unanswered.load(SeqCst) == 0
    }
}

fn past(history: &History, key: &ServiceKey, terms: Option<Terms>) -> Past {
    let minutes = history.read(key, MINUTES_KEPT as f64 * 60.0, |recent| recent.totals_by_minute());
    let last_scale =
        history.read(key, LAST_SCALE_SPAN_S, |recent| recent.last_event(EventKind::Scale));
    Past {
        terms,
        account: terms.map(|terms| Account::open(history, key, terms)),
        minutes: minutes.unwrap_or_default(),
        last_scale: last_scale.unwrap_or_default(),
    }
}

fn unstored(history: &History, key: &ServiceKey, mut all: Vec<DatedDigest>) -> Vec<DatedDigest> {
    let Some(first) = all.first() else { return all };
    let (span_s, limit) = (process::unix_s() - first.unix_s + 1.0, 2 * all.len() as u32 + 2);
    let stored_s =
        history.read(key, span_s, |recent| recent.decision_times_s(limit)).unwrap_or_default();
    all.retain(|second| {
        let next = stored_s.partition_point(|stored_s| *stored_s < second.unix_s - SAME_SECOND_S);
        stored_s.get(next).is_none_or(|stored_s| *stored_s > second.unix_s + SAME_SECOND_S)
    });
    all
}

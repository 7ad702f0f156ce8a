//! Tells from the way that a body flows whether it is an answer, a stream, an idle connection, or a slow client's download.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use hyper::{Response, body::Body, header::CONTENT_LENGTH};
use parking_lot::Mutex;

use super::{
    headers::{self, Content, StatusClass},
    route_kind::{RouteKind, StreamKind},
    timing::{Outcome, Stage, Timing},
};

/// A body of no stated length that is still open this long after its first byte is a stream.
const STREAM_AFTER: Duration = Duration::from_millis(50);
/// How long a stream may be silent before it is an idle connection: where idling is expected, where
/// nothing is known of its route, and where the route's streams end by themselves.
const BRIEF_SILENCE: Duration = Duration::from_secs(1);
const SOME_SILENCE: Duration = Duration::from_secs(5);
const LONG_SILENCE: Duration = Duration::from_secs(30);
/// A stream that lasts longer is taken never to end.
const MAX_STREAM: Duration = Duration::from_secs(600);
/// One that its replica ends was work if its chunks came at least this often.
const MAX_MEAN_GAP: Duration = Duration::from_secs(2);
/// Clients close feeds, but now and then also a stream that would have ended.
const CLOSED_BY_CLIENT_WEIGHT: f32 = 0.25;
/// A client holds a body up if it takes no more for this long. A smaller body fits in the buffers.
const CLIENT_PAUSE: Duration = Duration::from_millis(20);
const BULK_BYTES: usize = 32 << 10;
const REVIEW_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Flow {
    pub(super) timing: Timing,
    /// As far as the head tells.
    pub(super) status: StatusClass,
    content: Content,
    /// It is a success of no stated length.
    may_stream: bool,
    /// Only of one that may stream is the clock read for it.
    headers_at: Instant,
    /// The first chunk and the latest.
    chunks_at: Option<(Instant, Instant)>,
    chunks: u32,
    bytes: usize,
    /// Set from handing a chunk to the client until it asks for the next.
    is_with_client: bool,
    is_watched: bool,
    /// The route has learned what this stream was.
    has_taught: bool,
}

impl Flow {
    /// `is_post` is the only hint while nothing is known of a route: feeds are fetched, and prompts are posted.
    pub(super) fn of(response: &Response<impl Body>, mut timing: Timing, is_post: bool) -> Self {
        let content = headers::content(response.headers());
        let mut status = StatusClass::of_http(response.status());
        if content == Content::Grpc {
            status = status.max(StatusClass::of_grpc(response.headers()));
        }
        let may_stream = status == StatusClass::Success
            && !response.body().is_end_stream()
            && response.body().size_hint().exact().is_none()
            && !response.headers().contains_key(CONTENT_LENGTH);
        let headers_at = if may_stream { Instant::now() } else { timing.arrived };
        // A server may send the head of a stream at once, also when what would fill it hangs.
        if !may_stream {
            timing.note_answer();
        } else if content == Content::Stream {
            let kind = timing.streams_of_route();
            if kind == StreamKind::Idle || kind == StreamKind::Unknown && !is_post {
                timing.become_idle(headers_at);
            }
        }
        Self {
            timing,
            status,
            content,
            may_stream,
            headers_at,
            chunks_at: None,
            chunks: 0,
            bytes: 0,
            is_with_client: false,
            is_watched: false,
            has_taught: false,
        }
    }

    /// A chunk goes to the client, and more may follow.
    pub(super) fn note_chunk(&mut self, bytes: usize) {
        let now = Instant::now();
        let (first, latest) = self.chunks_at.unwrap_or((now, now));
        if self.may_stream && self.timing.stage() != Stage::Connection {
            self.timing.note_answer();
        }
        if self.may_stream && (self.content == Content::Stream || now - first >= STREAM_AFTER) {
            self.timing.become_stream(first);
            if self.chunks > 0 {
                self.timing.record_gap(now - latest);
            }
        }
        (self.chunks_at, self.is_with_client) = (Some((first, now)), true);
        self.chunks = self.chunks.saturating_add(1);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// The client has asked for more, and the replica has not sent it yet.
    pub(super) fn note_wait(&mut self) {
        self.is_with_client = false;
    }

    /// Nobody polls a body while its client or its replica is silent, so a task of its own looks at it.
    pub(super) fn watch_if_needed(&mut self, shared: &Arc<Mutex<Self>>) {
        let is_needed =
            if self.is_with_client { self.bytes >= BULK_BYTES } else { self.may_stream };
        if is_needed && !self.is_watched {
            self.is_watched = true;
            tokio::spawn(watch(Arc::downgrade(shared)));
        }
    }

    /// When to look again; `None` once it is no work.
    fn review(&mut self, now: Instant) -> Option<Duration> {
        if matches!(self.timing.stage(), Stage::Connection | Stage::Ended) {
            return None;
        }
        let (first, latest) = self.chunks_at.unwrap_or((self.headers_at, self.headers_at));
        let (is_bulky, silence) = (self.bytes >= BULK_BYTES, now - latest);
        if self.is_with_client {
            if is_bulky && silence >= CLIENT_PAUSE {
                self.timing.become_idle(latest);
                self.has_taught = true;
            }
        } else if self.may_stream {
            if self.chunks > 0 && now - first >= STREAM_AFTER {
                self.timing.become_stream(first);
            } else if self.chunks == 0 && self.timing.streams_of_route() == StreamKind::Finite {
                self.timing.note_if_overdue(now);
            }
            if silence >= BRIEF_SILENCE && silence >= self.allowed_silence()
                || now - self.headers_at >= MAX_STREAM
            {
                if self.timing.streams_of_route() == StreamKind::Finite {
                    self.timing.record_stall(silence);
                }
                self.timing.teach_route(|route| route.note_unended_stream(1.0));
                self.timing.become_idle(first);
            }
        }
        let is_undecided = self.chunks > 0 && self.timing.stage() == Stage::Unanswered;
        Some(if is_bulky || is_undecided { CLIENT_PAUSE } else { REVIEW_PAUSE })
    }

    fn allowed_silence(&self) -> Duration {
        match (self.timing.streams_of_route(), self.content, self.chunks) {
            (StreamKind::Idle, ..) | (StreamKind::Unknown, Content::Grpc, _) => BRIEF_SILENCE,
            // It waits for a slot.
            (StreamKind::Finite, _, 0) => MAX_STREAM,
            (StreamKind::Finite, ..) | (StreamKind::Unknown, _, 0) => LONG_SILENCE,
            (StreamKind::Unknown, ..) => SOME_SILENCE,
        }
    }

    pub(super) fn end(&mut self, outcome: Outcome) {
        match (outcome, self.chunks_at) {
            (Outcome::Dropped, Some((_, latest))) if !self.is_with_client => {
                self.timing.record_open_pause(latest.elapsed());
            }
            (Outcome::Served, None) if self.may_stream => self.timing.note_answer(),
            _ => {}
        }
        let teaches = self.may_stream && !std::mem::replace(&mut self.has_taught, true);
        if let Some((first, _)) = self.chunks_at.filter(|_| teaches) {
            let has_flowed = first.elapsed() <= (MAX_MEAN_GAP * self.chunks).min(MAX_STREAM);
            match outcome {
                Outcome::Served if has_flowed => {
                    self.timing.teach_route(RouteKind::note_finite_stream)
                }
                Outcome::Served => self.timing.teach_route(|route| route.note_unended_stream(1.0)),
                Outcome::Dropped => self.timing.teach_route(|route| {
                    // One such stream is too little to go against the hint.
                    if route.streams() != StreamKind::Unknown || first.elapsed() >= LONG_SILENCE {
                        route.note_unended_stream(CLOSED_BY_CLIENT_WEIGHT);
                    }
                }),
                Outcome::TooManyRequests | Outcome::Failed => {}
            }
        }
        self.timing.end(outcome);
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.end(Outcome::Dropped);
    }
}

async fn watch(flow: Weak<Mutex<Flow>>) {
    let mut next = Some(CLIENT_PAUSE);
    while let Some(pause) = next {
        tokio::time::sleep(pause).await;
        next = flow.upgrade().and_then(|flow| flow.lock().review(Instant::now()));
    }
}

//! A request's body on its way to a replica. Its start is kept until the answer comes, so that a
//! request that a replica never took up can go to another.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::{
    clients::{ClientActivity, OpenRequest},
    peer_body::{BrokenBody, PeerBody, PolledFrame},
};

/// A server that ignores a stream opens no window for it, and first windows are rarely larger.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// A small frame can keep a whole read buffer alive.
const MAX_KEPT_FRAMES: usize = 256;

/// `None` for a request without a body, which costs nothing.
#[derive(Clone, Default)]
pub(super) struct Upload(Option<Arc<Mutex<UploadState>>>);

struct UploadState {
    source: PeerBody,
    /// The source's size before any of it was read.
    size: SizeHint,
    has_source_ended: bool,
    /// What the present attempt has sent; `None` once that is too much, or no longer needed.
    kept: Option<Vec<Frame<Bytes>>>,
    kept_bytes: usize,
    /// What an earlier attempt sent, and this one has yet to.
    again: VecDeque<Frame<Bytes>>,
    progress: UploadProgress,
    _open: OpenRequest,
}

#[derive(Clone, Copy, Default)]
pub(super) struct UploadProgress {
    /// When the replica's connection last took some of the body.
    pub(super) moved: Option<Instant>,
    pub(super) waits_for_client: bool,
    /// The client broke it off.
    pub(super) is_broken: bool,
}

impl Upload {
    pub(super) fn new(source: PeerBody, client: &Arc<ClientActivity>) -> Self {
        Self((!source.is_end_stream()).then(|| {
            Arc::new(Mutex::new(UploadState {
                size: source.size_hint(),
                source,
                has_source_ended: false,
                kept: Some(Vec::new()),
                kept_bytes: 0,
                again: VecDeque::new(),
                progress: UploadProgress::default(),
                _open: client.stay_busy(),
            }))
        }))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn size(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |state| state.lock().size)
    }

    pub(super) fn progress(&self) -> UploadProgress {
        self.0.as_ref().map(|state| state.lock().progress).unwrap_or_default()
    }

    /// The body from its start; `None` if that is no longer there. Drop the last attempt first.
    pub(super) fn attempt(&self) -> Option<UploadAttempt> {
        if let Some(state) = &self.0 {
            let state = &mut *state.lock();
            for frame in state.kept.as_mut()?.drain(..).rev() {
                state.again.push_front(frame);
            }
            state.kept_bytes = 0;
        }
        Some(UploadAttempt(self.clone()))
    }

    /// There will be no other attempt.
    pub(super) fn forget_start(&self) {
        if let Some(state) = &self.0 {
            state.lock().kept = None;
        }
    }
}

impl UploadState {
    fn poll_source(&mut self, context: &mut Context<'_>) -> PolledFrame {
        if self.has_source_ended {
            return Poll::Ready(None);
        }
        self.progress.waits_for_client = true;
        let frame = ready!(Pin::new(&mut self.source).poll_frame(context));
        (self.progress.waits_for_client, self.progress.moved) = (false, Some(Instant::now()));
        match &frame {
            Some(Ok(frame)) => {
                self.has_source_ended = frame.is_trailers() || self.source.is_end_stream();
            }
            Some(Err(_)) => (self.progress.is_broken, self.kept) = (true, None),
            None => self.has_source_ended = true,
        }
        Poll::Ready(frame)
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        let kept_bytes = self.kept_bytes;
        self.kept.take_if(|kept| kept_bytes > MAX_KEPT_BYTES || kept.len() >= MAX_KEPT_FRAMES);
        if let Some(kept) = &mut self.kept {
            self.kept_bytes += frame.data_ref().map_or(0, Bytes::len);
            let data = frame.data_ref().cloned().map(Frame::data);
            kept.extend(data.or_else(|| frame.trailers_ref().cloned().map(Frame::trailers)));
        }
    }
}

pub(super) struct UploadAttempt(Upload);

impl Body for UploadAttempt {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> PolledFrame {
        let Self(Upload(Some(state))) = &*self else { return Poll::Ready(None) };
        let mut state = state.lock();
        let frame = match state.again.pop_front() {
            Some(frame) => Some(frame),
            None => ready!(state.poll_source(context)?),
        };
        Poll::Ready(frame.inspect(|frame| state.keep(frame)).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        let Self(Upload(Some(state))) = self else { return true };
        let state = state.lock();
        state.has_source_ended && state.again.is_empty()
    }

    /// Of the whole body: it is asked once, before the body is read.
    fn size_hint(&self) -> SizeHint {
        self.0.size()
    }
}

impl Drop for UploadAttempt {
    fn drop(&mut self) {
        if let Self(Upload(Some(state))) = self {
            state.lock().progress.waits_for_client = false;
        }
    }
}

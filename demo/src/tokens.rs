//! The built-in service as a token server: headers at once, then a wait for a slot, then a token at a time.

use std::{convert::Infallible, sync::Arc, time::Duration};

use common::message::Pace;
use futures_util::{Stream, stream};
use hyper::body::{Bytes, Frame};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

/// One answer that takes `work_s` if it is alone among the `slots`, of which there are `batch`.
pub(crate) fn stream(
    slots: Arc<Semaphore>,
    batch: u32,
    pace: Pace,
    work_s: f64,
) -> impl Stream<Item = Result<Frame<Bytes>, Infallible>> {
    let tokens = 1 + ((work_s - pace.first_byte_s) / pace.gap_s) as u64;
    let next = move |(sent, held): (u64, Option<(OwnedSemaphorePermit, Instant)>)| {
        let slots = slots.clone();
        async move {
            if sent == tokens {
                return None;
            }
            let flowing = batch - slots.available_permits() as u32;
            let (slot, since, pause_s) = match held {
                Some((slot, sent_at)) => (slot, sent_at, pace.gap_s * pace.stretch(flowing)),
                None => (slots.acquire_owned().await.ok()?, Instant::now(), pace.first_byte_s),
            };
            let due = since + Duration::from_secs_f64(pause_s);
            sleep_until(due).await;
            let token = Frame::data(Bytes::from(format!("data: token {sent}\n\n")));
            Some((Ok(token), (sent + 1, Some((slot, due)))))
        }
    };
    stream::unfold((0, None), next)
}

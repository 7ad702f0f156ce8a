//! Every client connection of this process, so that idle ones can be closed: after their
//! `idle_timeout`, or oldest first when descriptors run short.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::limits::MAX_CONNECTIONS;

/// A connection that was opened or used more recently is probably about to carry a request.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_secs(1);
/// One search frees this fraction of all places, so that a flood does not cost a search each.
const EVICTED_ONE_IN: usize = 16;
const EVICTION_PAUSE: Duration = Duration::from_millis(50);
/// After a newcomer has waited this long, busy clients are asked to take turns with it.
const CROWDED_AFTER: Duration = Duration::from_secs(2);
/// A shortage that returns sooner is the same one, and gets no second warning.
const SHORTAGE_OVER_AFTER: Duration = Duration::from_secs(600);

static PLACES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*MAX_CONNECTIONS));
static IS_CROWDED: AtomicBool = AtomicBool::new(false);
static ROSTER: Mutex<Roster> =
    Mutex::new(Roster { entries: BTreeMap::new(), ever_admitted: 0, last_shortage: None });

/// What one client connection is doing. Requests only count here, and read no clock.
#[derive(Default)]
pub(super) struct ClientActivity {
    begun: AtomicU32,
    open: AtomicU32,
    /// It has closed its sending half. It may have gone, or may still wait for its answer.
    pub(super) has_hung_up: AtomicBool,
    /// Bytes are waiting to be written to it.
    pub(super) is_writing: AtomicBool,
    /// Asks the connection to close once it has no request open.
    pub(super) leave: CancellationToken,
}

impl ClientActivity {
    pub(super) fn begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    pub(super) fn has_open_request(&self) -> bool {
        self.open.load(Relaxed) > 0
    }

    pub(super) fn is_busy(&self) -> bool {
        self.has_open_request() || self.is_writing.load(Relaxed)
    }

    pub(super) fn begin_request(self: &Arc<Self>) -> OpenRequest {
        self.begun.fetch_add(1, Relaxed);
        self.stay_busy()
    }

    pub(super) fn stay_busy(self: &Arc<Self>) -> OpenRequest {
        self.open.fetch_add(1, Relaxed);
        OpenRequest { client: self.clone() }
    }
}

/// While it lives, its connection is not idle.
pub(super) struct OpenRequest {
    pub(super) client: Arc<ClientActivity>,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.client.open.fetch_sub(1, Relaxed);
    }
}

/// One connection's share of the descriptors. It must live as long as the socket.
pub(super) struct Admission {
    pub(super) client: Arc<ClientActivity>,
    number: u64,
    _place: Option<SemaphorePermit<'static>>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        ROSTER.lock().entries.remove(&self.number);
    }
}

struct Roster {
    entries: BTreeMap<u64, RosterEntry>,
    ever_admitted: u64,
    last_shortage: Option<Instant>,
}

struct RosterEntry {
    client: Arc<ClientActivity>,
    idle_timeout: Duration,
    /// The client's count of requests at the last look, unless it was busy then.
    idle_at: Option<u32>,
    idle_since: Instant,
}

impl RosterEntry {
    fn idle_time(&mut self, now: Instant) -> Duration {
        let idle_at = (!self.client.is_busy()).then(|| self.client.begun());
        if idle_at.is_none() || idle_at != self.idle_at {
            (self.idle_at, self.idle_since) = (idle_at, now);
        }
        now.saturating_duration_since(self.idle_since)
    }
}

impl Roster {
    fn evict_oldest_idle(&mut self, now: Instant) {
        if self.last_shortage.replace(now).is_none_or(|last| now - last > SHORTAGE_OVER_AFTER) {
            tracing::warn!(
                "the limit on open files leaves room for {} client connections, so the oldest idle ones are closed; raise it with LimitNOFILE or ulimit -n",
                *MAX_CONNECTIONS
            );
        }
        let mut idle: Vec<_> = self
            .entries
            .values_mut()
            .map(|entry| (entry.idle_time(now), &entry.client))
            .filter(|(time, client)| *time >= MIN_IDLE_TO_EVICT && !client.leave.is_cancelled())
            .collect();
        idle.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        for (_, client) in idle.iter().take(MAX_CONNECTIONS.div_ceil(EVICTED_ONE_IN)) {
            client.leave.cancel();
        }
    }
}

/// Waits until there is room for one more connection, and makes room if it can.
pub(super) async fn admit(leave: CancellationToken, idle_timeout: Duration) -> Admission {
    let place = match PLACES.try_acquire() {
        Ok(place) => Some(place),
        Err(_) => make_room().await,
    };
    let client = Arc::new(ClientActivity { leave, ..ClientActivity::default() });
    let idle_since = Instant::now();
    let entry = RosterEntry { client: client.clone(), idle_timeout, idle_at: Some(0), idle_since };
    let mut roster = ROSTER.lock();
    roster.ever_admitted += 1;
    let number = roster.ever_admitted;
    roster.entries.insert(number, entry);
    Admission { client, number, _place: place }
}

async fn make_room() -> Option<SemaphorePermit<'static>> {
    struct Waiting;
    impl Drop for Waiting {
        fn drop(&mut self) {
            IS_CROWDED.store(false, Relaxed);
        }
    }
    let (_waiting, began, mut place) = (Waiting, Instant::now(), pin!(PLACES.acquire()));
    loop {
        ROSTER.lock().evict_oldest_idle(Instant::now());
        if let Ok(place) = timeout(EVICTION_PAUSE, &mut place).await {
            return place.ok();
        }
        IS_CROWDED.fetch_or(began.elapsed() >= CROWDED_AFTER, Relaxed);
    }
}

/// Whether a newcomer waits because every connection is in use.
pub(super) fn is_crowded() -> bool {
    IS_CROWDED.load(Relaxed)
}

/// To be called each second.
pub(crate) fn close_idle_clients() {
    let now = Instant::now();
    for entry in ROSTER.lock().entries.values_mut() {
        if entry.idle_time(now) >= entry.idle_timeout {
            entry.client.leave.cancel();
        }
    }
}

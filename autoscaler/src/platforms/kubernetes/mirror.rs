//! What we need of a list of objects, kept current by a watch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::anyhow;
use futures_util::StreamExt;
use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(5);

/// What it means when the server does not know the kind.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absent {
    IsError,
    IsEmpty,
}

/// By uid; or why there has been no list yet. After the first list, an outage leaves the last state.
type Listing<T> = Result<BTreeMap<String, T>, String>;

/// The watch ends with the last clone.
#[derive(Clone)]
pub(super) struct Mirror<T> {
    listed: watch::Receiver<Listing<T>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl<T: Clone + PartialEq + Send + Sync + 'static> Mirror<T> {
    pub(super) fn start(
        api: Api<DynamicObject>,
        config: watcher::Config,
        absent: Absent,
        reduce: fn(&DynamicObject) -> T,
    ) -> Self {
        let url = api.resource_url().to_owned();
        let (sender, listed) = watch::channel(Err(format!("{url} has not been listed yet")));
        let task = tokio::spawn(async move {
            // The watcher lists again when the server has forgotten where we were.
            let mut events = watcher::watcher(api, config).default_backoff().boxed();
            let (mut relisted, mut has_warned) = (BTreeMap::new(), false);
            let uid = |object: &DynamicObject| object.uid().unwrap_or_default();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => relisted.clear(),
                    Ok(Event::InitApply(object)) => {
                        _ = relisted.insert(uid(&object), reduce(&object))
                    }
                    Ok(Event::InitDone) => {
                        _ = sender.send_replace(Ok(std::mem::take(&mut relisted)))
                    }
                    Ok(Event::Apply(object)) => {
                        set(&sender, uid(&object), Some(reduce(&object)));
                        has_warned = false;
                    }
                    Ok(Event::Delete(object)) => set(&sender, uid(&object), None),
                    Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                        if status.code == 404 && absent == Absent::IsEmpty =>
                    {
                        _ = sender.send_replace(Ok(BTreeMap::new()));
                    }
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                    Err(error) => {
                        let text = format!("cannot watch {url}: {}", describe(error));
                        if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!("{text}");
                        }
                        if sender.borrow().is_err() {
                            _ = sender.send_replace(Err(text));
                        }
                    }
                }
            }
        });
        Self { listed, _task: Arc::new(AbortOnDropHandle::new(task)) }
    }

    /// Waits a little for the first list.
    pub(super) async fn read<R>(
        &self,
        look: impl FnOnce(&BTreeMap<String, T>) -> R,
    ) -> anyhow::Result<R> {
        let _ = timeout(FIRST_LIST_PATIENCE, self.listed.clone().wait_for(Result::is_ok)).await;
        self.listed.borrow().as_ref().map(look).map_err(|text| anyhow!("{text}"))
    }

    /// Every item, if any has changed since the last call.
    pub(super) fn changed(&mut self) -> Option<Vec<T>> {
        let listed = self.listed.borrow_and_update();
        Some(listed.as_ref().ok().filter(|_| listed.has_changed())?.values().cloned().collect())
    }
}

fn set<T: Clone + PartialEq>(sender: &watch::Sender<Listing<T>>, uid: String, item: Option<T>) {
    sender.send_if_modified(|listed| match (listed, item) {
        (Ok(items), Some(item)) => items.insert(uid, item.clone()) != Some(item),
        (Ok(items), None) => items.remove(&uid).is_some(),
        (Err(_), _) => false,
    });
}

fn describe(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => super::client::plain(error).to_string(),
        watcher::Error::WatchError(status) => status.message,
        other => other.to_string(),
    }
}

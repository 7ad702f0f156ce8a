//! The in-process bus.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;

use super::Delivery;

struct Subscriber {
    filter: String,
    queue: Sender<Delivery>,
    end: CancellationToken,
}

#[derive(Clone, Default)]
pub(super) struct Exchange(Arc<Mutex<Vec<Subscriber>>>);

impl Exchange {
    pub(super) fn subscribe(
        &self,
        filter: String,
        queue: Sender<Delivery>,
        end: CancellationToken,
    ) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Subscriber {
            filter,
            queue,
            end,
        });
    }

    /// False if a subscriber's queue was full.
    pub(super) fn publish(&self, delivery: &Delivery) -> bool {
        let mut subscribers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        subscribers
            .retain(|subscriber| !subscriber.queue.is_closed() && !subscriber.end.is_cancelled());
        let matching =
            subscribers.iter().filter(|subscriber| matches(&subscriber.filter, &delivery.subject));
        matching.filter(|subscriber| subscriber.queue.try_send(delivery.clone()).is_err()).count()
            == 0
    }
}

fn matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcards_mean_what_they_do_in_nats() {
        assert!(matches("a.*.c", "a.b.c") && matches("a.>", "a.b.c") && matches("a.b", "a.b"));
        assert!(!matches("a.>", "a") && !matches("a.*", "a.b.c") && !matches("a.b.c", "a.b"));
    }
}

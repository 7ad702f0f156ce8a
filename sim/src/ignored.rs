//! The requests of a run that go to paths which the objective leaves out.

use common::service_time::ServiceTime;

#[derive(Clone, Debug, PartialEq)]
pub struct Ignored {
    /// For each request in order of arrival. Past the last they repeat.
    pub marks: Vec<bool>,
    /// `None` if they take as long as the others.
    pub service_time: Option<ServiceTime>,
}

//! Runs test cases that mostly wait all at once, however few cores there are.

/// Runs each `async fn` on a thread that bears its name. `CASE=text` picks those with that text in it.
#[macro_export]
macro_rules! side_by_side {
    ($($case:path),+ $(,)?) => {{
        let wanted = std::env::var("CASE").unwrap_or_default();
        let mut threads = Vec::new();
        $(if stringify!($case).contains(&wanted) {
            let run = || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.unwrap().block_on($case())
            };
            let thread = std::thread::Builder::new().name(stringify!($case).into()).spawn(run);
            threads.push((stringify!($case), thread.unwrap()));
        })+
        assert!(!threads.is_empty(), "no case has {wanted} in its name");
        let failed: Vec<_> =
            threads.into_iter().filter_map(|(name, thread)| thread.join().err().map(|_| name)).collect();
        assert!(failed.is_empty(), "failed: {failed:?}");
    }};
}

//! What a lease is kept in: one value with compare-and-set.

pub(crate) trait Register: Send + 'static {
    /// What an operator should check when the register cannot be reached.
    const REMEDY: &str;

    /// Its revision, and whether it is empty or ours.
    fn read(&mut self) -> impl Future<Output = anyhow::Result<(u64, bool)>> + Send;

    /// Makes it ours or empty. False if it has changed since we last read or wrote it.
    fn write(&mut self, is_ours: bool) -> impl Future<Output = anyhow::Result<bool>> + Send;
}

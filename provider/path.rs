//! The two forms in which the data path is compiled from its one source.

/// It is always a constant, which inlining folds away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Path {
    /// Calls nothing, and so needs next to no stack. On anything unusual it fails, having changed
    /// nothing, and the slow path takes over. Its errors never reach the application.
    Fast,
    Slow,
}

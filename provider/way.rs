//! The two forms in which the data path is compiled from its one source.

/// How much a caller is ready to deal with. It is always a constant, which inlining folds away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// Calls nothing, and so needs next to no stack. On anything unusual it fails, having changed
    /// nothing, and the full way takes over. Its errors never reach the application.
    Quick,
    Full,
}

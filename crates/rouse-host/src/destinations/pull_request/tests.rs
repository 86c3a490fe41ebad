use super::PullRequest;
use crate::destinations::tests::{Contract, Example};

impl Contract for PullRequest {
    const EXAMPLE: Example = Example {
        acts: true,
        ..Example::http("kind = 'pull-request'\nsource = 'forge'", "/body")
    };
}

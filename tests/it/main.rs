//! Flows through the real `rouse` binary, in one test program to keep link times short.

mod admin;
mod chatgpt;
mod check;
mod config;
mod crash;
mod demo;
mod destinations;
mod edge;
mod evolution;
mod examples;
mod gateway_tools;
mod github;
mod github_examples;
mod harness;
mod init;
mod matrix;
mod oauth;
mod publish;
mod publish_command;
mod sdk;
mod servers;
mod subscriptions;
mod tokens;
mod triggers;
mod up;
mod watch;

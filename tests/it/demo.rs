//! `rouse demo`.

use std::fs;

use crate::harness::*;

#[tokio::test]
async fn the_demo_shows_the_whole_loop_and_leaves_nothing_behind() {
    // Off a terminal it ends by itself, though its stdin stays open.
    for args in [&["demo", "--once"][..], &["demo"]] {
        let site = Site::empty();
        site.write("rouse.toml", "the user's own, which is not read");
        let (temporary, unused) = (site.path("tmp"), Port::reserve());
        fs::create_dir(&temporary).unwrap();
        let site = site
            .env("TMPDIR", temporary.to_str().unwrap())
            .env("http_proxy", &format!("http://{}", unused.address()));

        let shown = site.spawn(args).finish().await.success();
        let mut rest = shown.as_str();
        for step in [
            "stand-in",
            "[triggers.failed-builds]",
            "401 Unauthorized",
            "202 Accepted",
            r#""conclusion": "failure""#,
            r#"CI failed on main, at "Cache the price list" by octocat."#,
            "4 requests, 1 run",
            "rouse init",
        ] {
            (_, rest) = rest
                .split_once(step)
                .unwrap_or_else(|| panic!("no {step:?} in\n{shown}"));
        }
        assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
        assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 2);
    }
}

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect},
    routing::get,
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinHandle};

use super::*;

/// A content type and a body.
type Page = (&'static str, Vec<u8>);

/// A site whose `/old` has moved to `/feed` under another name for this machine.
struct Blog {
    /// Without one, it answers 502.
    page: Arc<Mutex<Option<Page>>>,
    not_modified: Arc<Mutex<usize>>,
    origin: String,
    items: Vec<usize>,
    server: JoinHandle<()>,
}

impl Blog {
    async fn start() -> Self {
        let (page, not_modified) = (
            Arc::<Mutex<Option<Page>>>::default(),
            Arc::<Mutex<usize>>::default(),
        );
        let (shown, counted) = (Arc::clone(&page), Arc::clone(&not_modified));
        let feed = async move |sent: HeaderMap| {
            let Some((kind, body)) = shown.lock().clone() else {
                return StatusCode::BAD_GATEWAY.into_response();
            };
            let etag = rouse_ids::short_hash(&body);
            if sent.get("if-none-match").is_some_and(|it| *it == etag) {
                *counted.lock() += 1;
                return StatusCode::NOT_MODIFIED.into_response();
            }
            ([("content-type", kind.to_owned()), ("etag", etag)], body).into_response()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let moved = Redirect::permanent(&format!("http://{address}/feed"));
        let routes = Router::new()
            .route("/feed", get(feed))
            .route("/old", get(moved));
        let blog = Self {
            page,
            not_modified,
            origin: format!("http://localhost:{}", address.port()),
            items: Vec::new(),
            server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }),
        };
        blog.list(&[]);
        blog
    }

    fn show(&self, kind: &'static str, body: impl Into<Vec<u8>>) {
        *self.page.lock() = Some((kind, body.into()));
    }

    fn list(&self, items: &[usize]) {
        let item = |n| format!("<item><guid>{n}</guid><title>{n}</title></item>");
        self.show(
            "application/rss+xml",
            rss(&String::from_iter(items.iter().rev().map(item))),
        );
    }

    fn keys(&self) -> String {
        format!(
            "kind = 'feed'\nurl = '{}/old?key={SECRET}'\ninterval = '20ms'",
            self.origin
        )
    }
}

impl Drop for Blog {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn rss(items: &str) -> String {
    format!(r#"<rss version="2.0"><channel><title>News</title>{items}</channel></rss>"#)
}

impl Peer for Blog {
    const BURST: usize = 60;
    const SERIAL: &str = "title";

    async fn add(&mut self, serials: Range<usize>) {
        self.items.extend(serials);
        self.list(&self.items);
    }

    /// A site that dies in mid-reply serves half of its feed.
    async fn crash(&mut self) {
        let whole = self.page.lock().take().unwrap().1;
        self.show("application/rss+xml", &whole[..whole.len() / 2]);
    }
}

#[tokio::test]
async fn a_feed_keeps_the_contract() {
    let mut blog = Blog::start().await;
    let mut rouse = start(&blog.keys()).await;
    contract::check(&mut blog, &mut rouse).await;
    assert!(*blog.not_modified.lock() > 0);
}

#[tokio::test]
async fn only_an_entry_that_was_never_seen_is_new_and_no_overlap_is_a_gap() {
    let blog = Blog::start().await;
    blog.list(&[1, 2]);
    let rouse = start(&blog.keys()).await;
    assert_eq!(diagnosis(&rouse, "it").await.0, "ok");
    for (items, count) in [(&[2, 3][..], 1), (&[], 1), (&[3, 1, 4, 5], 3)] {
        blog.list(items);
        passes(&rouse, "it", "ok", 1).await;
        assert_eq!(events(&rouse, "it").await.len(), count);
    }
    assert_eq!(gap_marks(&rouse).await, 0);
    blog.list(&[8, 9]);
    expect_gap(&rouse, "all 2 entries").await;
    assert_eq!(
        field(&arrived(&rouse, 5).await, "title"),
        json!(["3", "4", "5", "8", "9"])
    );

    let half = rss("<item><guid>10</guid><title>Half");
    blog.show("text/xml", half.replace("</channel></rss>", ""));
    health_when(&rouse, "it", says("cut off")).await;
    blog.list(&[9]);
    passes(&rouse, "it", "ok", 1).await;
    assert_eq!(events(&rouse, "it").await.len(), 5);

    blog.show("text/html", "<html><body>Welcome</body></html>");
    health_when(&rouse, "it", says("the feed's own address")).await;
    assert_eq!(diagnosis(&rouse, "it").await.0, "fail");
}

#[tokio::test]
async fn a_site_that_changes_its_ids_repeats_no_entry() {
    let blog = Blog::start().await;
    let item = |site, n| {
        format!(
            "<item><guid>{site}/{n}</guid><title>{n}</title><pubDate>0{n} Jan 2026 09:00:00 GMT</pubDate></item>"
        )
    };
    blog.show("text/xml", rss(&(item("old", 2) + &item("old", 1))));
    let rouse = start(&blog.keys()).await;
    blog.show(
        "text/xml",
        rss(&[item("new", 3), item("new", 2), item("new", 1)].concat()),
    );
    assert_eq!(field(&arrived(&rouse, 1).await, "title"), json!(["3"]));
}

#[tokio::test]
async fn each_format_and_charset_gives_the_same_entry() {
    const TITLE: &str = "Café & more";
    let in_rss = |id: usize, head: &str, title: &str| {
        let text = "<![CDATA[<div>Größe &amp; <a href=\"https://example.com/a\">weight</a></div><div>End</div>]]>";
        head.to_owned()
            + &rss(&format!(
                "<item><title>{title}</title><link>https://example.com/{id}?a=1&b=2</link><description>{text}</description></item>"
            ))
    };
    let latin = |text: String| Vec::from_iter(text.chars().map(|c| c as u8));
    let utf16 = |text: String| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let declared = r#"<?xml version="1.0" encoding="ISO-8859-1"?>"#;
    let atom = r#"<feed xmlns="http://www.w3.org/2005/Atom"><title>News</title><entry><id>atom</id>
        <title>Café &amp; more</title><link rel="edit" href="/edit"/><link href="https://example.com/1"/>
        <content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>Größe &amp; <a href="https://example.com/a">weight</a></p>End</div></content>
        </entry></feed>"#;
    let text = "Größe & weight (https://example.com/a)\nEnd";
    let item = json!({ "id": "json", "title": TITLE, "url": "https://example.com/2", "content_text": text });
    let in_json =
        json!({ "version": "https://jsonfeed.org/version/1.1", "title": "News", "items": [item] });
    let pages: [(_, Vec<u8>); 9] = [
        ("application/atom+xml", atom.into()),
        ("application/feed+json", in_json.to_string().into()),
        (
            "text/xml",
            in_rss(3, "\u{feff}\n\n<?xml version=\"1.0\"?>", TITLE).into(),
        ),
        ("text/xml", in_rss(4, "", "Caf&eacute; &amp; more").into()),
        (
            "text/xml; charset=iso-8859-1",
            in_rss(5, "<?xml version='1.0' encoding='utf-8'?>", TITLE).into(),
        ),
        (
            "text/xml; charset=iso-8859-1",
            latin(in_rss(6, declared, TITLE)),
        ),
        ("text/xml; charset=utf-8", latin(in_rss(7, declared, TITLE))),
        (
            "text/plain; charset=windows-1252",
            latin(in_rss(8, "", TITLE)),
        ),
        ("text/xml", utf16(in_rss(9, "\u{feff}", TITLE))),
    ];
    let blog = Blog::start().await;
    let rouse = start(&blog.keys()).await;
    for (index, (kind, body)) in pages.into_iter().enumerate() {
        blog.show(kind, body);
        let entry = arrived(&rouse, index + 1).await.pop().unwrap().data;
        assert_eq!(
            [&entry["feed"], &entry["title"], &entry["text"]],
            ["News", TITLE, text],
            "{index}"
        );
        assert!(
            entry["url"]
                .as_str()
                .unwrap()
                .starts_with(&format!("https://example.com/{}", index + 1)),
            "{entry}"
        );
    }
}

#[tokio::test]
async fn unescaped_text_is_read_and_an_entry_that_cannot_be_holds_up_no_other() {
    let blog = Blog::start().await;
    let rouse = start(&blog.keys()).await;
    let items = "<item><guid>broken</id></item>
        <item><guid>a</guid><title>1 < 2</title><author>al@example.com (Al)</author>
              <description><p>One<br>two</p></description></item>";
    blog.show("text/xml", rss(items));
    arrived(&rouse, 1).await;
    expect_passed_over(&rouse, "1 of the entries").await;

    let items = json!([{ "id": [] }, { "id": 7, "title": "Seven", "content_text": "Text" }, 8]);
    let feed = json!({ "version": "https://jsonfeed.org/version/1", "items": items });
    blog.show("application/json", feed.to_string());
    arrived(&rouse, 2).await;
    expect_passed_over(&rouse, "2 of the entries").await;

    let video = r#"<feed xmlns="http://www.w3.org/2005/Atom" xmlns:m="http://search.yahoo.com/mrss/">
        <entry><id>b</id><title>Video</title><m:group><m:content url="https://example.com/v" type="video/mp4"/>
        <m:description>About it</m:description></m:group></entry><entry><id>&#0;</id></entry></feed>"#;
    blog.show("text/xml", video);
    let all = arrived(&rouse, 3).await;
    assert_eq!(field(&all, "id"), json!(["a", "7", "b"]));
    assert_eq!(field(&all, "title"), json!(["1 < 2", "Seven", "Video"]));
    assert_eq!(field(&all, "text"), json!(["One\ntwo", "Text", "About it"]));
    assert_eq!(all[0].data["authors"], json!(["Al"]));
}

#[tokio::test]
async fn the_example_wakes_an_agent() {
    let blog = Blog::start().await;
    let rouse = example("feed.toml")
        .env("FEED_URL", &format!("{}/feed", blog.origin))
        .env("INTERVAL", "20ms")
        .up()
        .await;
    let sample = rouse.run(["trigger", "test", "releases"]).await.success();
    assert!(sample.contains("Version 2.4.0"), "{sample}");
    ready(&rouse, "releases").await;
    blog.list(&[1042]);
    assert!(
        first_result(&rouse).await["output"]
            .as_str()
            .unwrap()
            .contains("1042")
    );
}

"""When a running site greets its server anew."""

import pytest

from locum.client.federation.news import News
from tests.client.daemon.test_follower import Site


@pytest.fixture
def site(sites, bundle, tmp_path):
    site = Site(tmp_path, sites, bundle)
    site.tabulate(site.truth)
    return site


def test_a_table_that_is_named_while_the_site_runs_is_news(site):
    site.configure(labels=None)
    news = News(site.folder)
    site.configure()
    assert [news.take(), news.take()] == [True, False]
    site.configure(labels=None)
    assert [news.take(), news.take()] == [True, False]


def test_faulty_settings_are_no_news_until_they_are_mended(site):
    site.configure(held_out_share=0.9)
    news = News(site.folder)
    site.folder.config_file.write_text("labels = ")
    assert not news.take()
    site.configure(held_out_share=0)
    assert news.take()


def test_images_that_come_after_their_labels_are_news(site, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    late = {path: elsewhere / path.name for path in sorted(site.images.iterdir())[20:]}
    for path, away in late.items():
        path.rename(away)
    site.receive()
    news = News(site.folder)
    for path, away in late.items():
        away.rename(path)
    site.follow()
    assert [news.take(), news.take()] == [True, False]

from modeltranslation.translator import TranslationOptions, register

from tests.libraries.shop.models import Article


@register(Article)
class ArticleTranslation(TranslationOptions):
    fields = ["title"]

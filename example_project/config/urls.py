from django.contrib import admin
from django.urls import path
from django.views.generic import ListView
from outbox.models import Mail
from shop import views

urlpatterns = [
    path("", views.home, name="home"),
    path("order/<int:product_id>/", views.order, name="order"),
    path("activity/", views.activity, name="activity"),
    path("outbox/", ListView.as_view(model=Mail, paginate_by=20), name="outbox"),
    path("admin/", admin.site.urls),
]

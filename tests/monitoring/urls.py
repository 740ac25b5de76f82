from django.contrib import admin
from django.contrib.auth.models import User
from django.urls import path

from django_jobs.views import metrics

back_office = admin.AdminSite("back_office")
back_office.register(User)

urlpatterns = [
    path("office/", back_office.urls),
    path("closed", metrics),
    path("blank", metrics, {"token": ""}),
    path("metrics", metrics, {"token": "open-sesame"}),
]

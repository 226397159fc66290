from django.urls import path

from accounts.views import sign_in

app_name = "accounts"
urlpatterns = [
    path("accounts/link/<str:secret>/", sign_in.link, name="link"),
]

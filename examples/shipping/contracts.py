from replaytrace import contract


@contract("quote")
def price_is_never_negative(result):
    return result >= 0


@contract("book")
def book_never_comes_before_pay(parcel, earlier):
    return any(call.arguments["parcel"] == parcel for call in earlier("pay"))
